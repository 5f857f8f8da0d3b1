"""Starts servers, agents and X servers for the scripts here and in bench/scripts."""

import contextlib
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCENE = Path(__file__).parent.parent / "tests/scenes/box.glb"


def program_path(path: str) -> str:
    return str(Path(path).absolute())


def check(what: str, is_true: object) -> None:
    if not is_true:
        raise SystemExit(f"FAILED: {what}")
    print(f"ok: {what}", flush=True)


def write_as_release(program: Path, release: str, copy: Path) -> None:
    """Copies a program, with another release in its stamp."""

    def stamp(old: re.Match[bytes]) -> bytes:
        return (old[1] + release.encode() + old[2]).ljust(len(old[0]), b"\0")

    copy.write_bytes(re.sub(rb"(\x01idlegrid build stamp 1:)\S+( [\w-]+)\0+", stamp, program.read_bytes()))
    if sys.platform == "darwin":
        subprocess.run(["codesign", "--force", "--sign", "-", copy], check=True)


def until(what: str, poll: Callable[[], Any], every: float = 0.1, timeout: float = 120) -> Any:
    """Polls until `poll` returns a true value, and returns that. `what` is for the error on a timeout."""
    deadline = time.monotonic() + timeout
    while not (found := poll()):
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting until {what}")
        time.sleep(every)
    return found


@contextlib.contextmanager
def running(command: list[str | Path], log: Path, ready: str) -> Iterator[int]:
    """Runs a program until the block ends, and yields its process id once it has printed `ready`."""
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file) as process,
    ):
        try:
            while ready not in log.read_text():
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.02)
            yield process.pid
        finally:
            process.terminate()


@contextlib.contextmanager
def xvfb(folder: Path) -> Iterator[str]:
    """Runs an X server with no screen, and yields its display."""
    log = folder / "xvfb.log"
    with running(["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"], log, "\n"):
        yield ":" + until("Xvfb is up", lambda: [*filter(str.isdigit, log.read_text().splitlines())])[0]


@dataclass
class Grid:
    """A running server, with its process id, its join link and its admin's token."""

    program: str
    process: int
    link: str
    token: str

    @property
    def url(self) -> str:
        return self.link.split("/join/")[0]

    def command(self, *words: str | Path) -> list[str | Path]:
        return [self.program, *words, "--json", "--server", self.url, "--token", self.token]

    def agent(
        self, data: Path, link: str | None = None, *flags: str
    ) -> contextlib.AbstractContextManager[int]:
        """Runs an agent that computes on one thread, whether or not this PC is idle."""
        run = [self.program, "agent", "run", "--when=always", "--device=native", "--threads=1", *flags]
        return running(
            [*run, "--join", link or self.link, "--data", data], data.with_suffix(".log"), "working as"
        )

    def ask(self, *words: str | Path) -> Any:
        """Runs one of the client's commands, and returns its JSON."""
        return json.loads(subprocess.check_output(self.command(*words)))

    @contextlib.contextmanager
    def busy(self, folder: Path) -> Iterator[None]:
        """Keeps the grid busy with a very long render, which is cancelled when the block ends."""
        render = self.command("render", SCENE, "--size=4000x4000", "--samples=500", "-o", folder / "no.png")
        with running(render, folder / "render.log", ""):
            job = until("the job is there", lambda: self.open_jobs())[0]
            yield
            self.ask("jobs", "cancel", str(job))

    def install_release(self, program: Path, key: Path) -> None:
        """Publishes a release, and waits until one agent has installed it."""
        self.ask("releases", "publish", program, "--key", key)

        def is_installed() -> bool:
            release = self.ask("releases")["releases"][0]
            if release["halted"]:
                raise SystemExit(f"FAILED: {release['halted']}")
            return bool(release["installed"])

        until("the release is installed", is_installed, every=0.5)

    def open_jobs(self) -> list[int]:
        return [job["id"] for job in self.ask("jobs")["jobs"] if job["ended_ms"] is None]


@contextlib.contextmanager
def serving(program: str, folder: Path, *flags: str) -> Iterator[Grid]:
    """Runs a server on loopback until the block ends."""
    data = folder / "server"
    serve: list[str | Path] = [program, "serve", "--data", data, "--listen", "127.0.0.1:0", *flags]
    with running(serve, folder / "server.log", "--join") as process:
        link, token = ((data / name).read_text().strip() for name in ("join.url", "admin.token"))
        yield Grid(program, process, link, token)
