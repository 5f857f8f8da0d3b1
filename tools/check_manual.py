#!/usr/bin/env python3
"""Checks the manual against the program: check_manual.py PROGRAM

Every idlegrid command in the manual must use subcommands and flags that `--help` lists. The commands
of docs/first-grid.md are then run, on loopback and on tiny pictures.
"""

import argparse
import contextlib
import functools
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FIRST_GRID = ROOT / "docs/first-grid.md"
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The arguments of `idlegrid` that each program name is equivalent to.
PROGRAMS = {"idlegrid": [], "idlegrid-agent": ["agent"]}
TIMEOUT_SECONDS = 60


class ManualError(Exception):
    """The manual and the program disagree."""


@dataclass
class Help:
    subcommands: set[str]
    takes_value: dict[str, bool]  # by flag


@functools.cache
def read_help(program: Path, subcommand: tuple[str, ...]) -> Help:
    text = subprocess.check_output([program, *subcommand, "--help"], text=True)
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    takes_value: dict[str, bool] = {}
    for short, long, value in re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", text, re.MULTILINE):
        takes_value |= {flag: bool(value) for flag in (short, long) if flag}
    return Help(set(re.findall(r"^  ([\w-]+)", listing, re.MULTILINE)), takes_value)


def shell_lines(page: str) -> Iterator[str]:
    """The lines of a page's `sh` blocks, and those after a prompt in its `console` blocks."""
    for language, block in FENCED_BLOCK.findall(page):
        for line in block.replace("\\\n", " ").splitlines():
            if language == "sh":
                yield line
            elif language == "console" and line.startswith("$ "):
                yield line.removeprefix("$ ")


def inline_commands(page: str) -> list[str]:
    spans = re.findall(r"`([^`]+)`", FENCED_BLOCK.sub("", page))
    return [span for span in spans if re.match(r"idlegrid(-agent)? ", span)]


def invocations(line: str) -> Iterator[list[str]]:
    """The arguments of each idlegrid command in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, group in groupby(lexer, key=lambda word: set(word) <= set(lexer.punctuation_chars)):
        command = re.sub(r"^(sudo (-u \S+ )?|\w+=\S+ )+", "", shlex.join(group))
        name, *arguments = shlex.split(command)
        if name in PROGRAMS:
            yield PROGRAMS[name] + arguments


def check_arguments(program: Path, arguments: list[str]) -> None:
    subcommand: tuple[str, ...] = ()
    words = iter(arguments)
    for word in words:
        known = read_help(program, subcommand)
        if word == "--":  # What follows is another program's command.
            return
        if re.match(r"--?[a-z]", word):
            flag, equals, _ = word.partition("=")
            if flag not in known.takes_value:
                raise ManualError(f"there is no flag {flag}")
            if known.takes_value[flag] and not equals:
                next(words, None)
        elif word in known.subcommands:
            subcommand += (word,)
        elif known.subcommands and not word.isupper():  # A word in capitals is a placeholder.
            raise ManualError(f"there is no subcommand {word}")


def check_commands(program: Path) -> list[str]:
    """Returns a message for each command that the program would not understand."""
    problems = []
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        page = path.read_text(encoding="utf-8")
        for line in [*shell_lines(page), *inline_commands(page)]:
            if "idlegrid" not in line:
                continue
            try:
                for arguments in invocations(line):
                    check_arguments(program, arguments)
            except (ManualError, ValueError) as error:
                problems.append(f"{path.relative_to(ROOT)}: {error}: {line}")
    return problems


def stop(process: subprocess.Popen[bytes]) -> None:
    """Presses Ctrl-C, and kills the process's group if that is not enough."""
    process.send_signal(signal.SIGINT)
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Walkthrough:
    """Follows the first-grid page in a temporary folder, with this PC playing both PCs."""

    def __init__(self, program: Path, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.program = program
        self.folder = folder
        self.cleanup = cleanup
        self.server: subprocess.Popen[bytes] | None = None
        self.agents = 0
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.environment = {key: text for key, text in os.environ.items() if not key.startswith("IDLEGRID_")}
        for kind in ("CONFIG", "CACHE", "DATA"):
            self.environment[f"XDG_{kind}_HOME"] = str(folder / kind.lower())
        self.environment["IDLEGRID_LISTEN"] = self.address
        (folder / "tests").symlink_to(ROOT / "tests")

    def follow(self, line: str) -> None:
        line = re.sub(r" --(size|samples) \S+", "", line)
        match shlex.split(line, comments=True):
            case ["cargo", "install", *_]:
                pass
            case ["idlegrid", "demo"]:
                self.render(f"{line} --device native", "demo.png")
            case ["idlegrid", "render", _, "-o", output]:
                self.render(line, output)
            case ["idlegrid", "serve", *_]:
                self.restart_server(line)
            case ["idlegrid", "agent", "run", *_]:
                self.add_agent(line)
            case ["idlegrid", "login", *_]:
                self.run(line, "as admin (admin)")
            case ["idlegrid", "jobs"]:
                self.run(line, "done")
            case ["idlegrid", "hosts"]:
                self.run(line, "trusted")
            case ["idlegrid", *_]:
                self.run(line)
            case _:
                raise ManualError(f"this tool does not know how to run: {line}")

    def render(self, line: str, output: str) -> None:
        self.run(f"{line} --size 16x16 --samples 1", f"Wrote {output}")
        if not (self.folder / output).read_bytes().startswith(b"\x89PNG"):
            raise ManualError(f"{output} is not a PNG")

    def restart_server(self, line: str) -> None:
        if self.server:
            stop(self.server)
        # A server that listens beyond loopback turns TLS on by itself.
        self.server = self.start(line.replace("0.0.0.0:7600", f"{self.address} --tls"), "Serving at")

    def add_agent(self, line: str) -> None:
        self.agents += 1
        line = line.replace("LINK", "$(cat grid/join.url)")
        # The agent must compute even on a busy machine or a laptop, and must not spend time on OpenCL.
        flags = "--device native --priority normal --set on_battery=true --set on_metered=true"
        self.start(f"{line} {flags}", f"working as host {self.agents}")

    def run(self, line: str, expected: str = "") -> None:
        process, log = self.spawn(line)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(TIMEOUT_SECONDS)
        if process.returncode != 0:
            raise ManualError(f"`{line}` failed or hung:\n{log.read_text()}")
        if expected not in log.read_text():
            raise ManualError(f"`{line}` did not print {expected!r}:\n{log.read_text()}")

    def start(self, line: str, expected: str) -> subprocess.Popen[bytes]:
        """Leaves a command running, once it has printed `expected`."""
        process, log = self.spawn(line)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while expected not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise ManualError(f"`{line}` did not print {expected!r}:\n{log.read_text()}")
            time.sleep(0.05)
        return process

    def spawn(self, line: str) -> tuple[subprocess.Popen[bytes], Path]:
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            process = subprocess.Popen(
                ["sh", "-c", f'exec "$0" {line.removeprefix("idlegrid ")}', self.program],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.cleanup.callback(stop, process)
        return process, Path(log.name)


def check_first_grid(program: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        walkthrough = Walkthrough(program, Path(folder), cleanup)
        try:
            for line in shell_lines(FIRST_GRID.read_text(encoding="utf-8")):
                walkthrough.follow(line)
            if walkthrough.agents != 2:
                raise ManualError("the page does not start two agents")
        except ManualError as error:
            return [f"{FIRST_GRID.relative_to(ROOT)}: {error}"]
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the idlegrid program")
    program = parser.parse_args().program.absolute()
    # Unwind on SIGTERM too, so that the server and the agents are stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if problems := check_commands(program) + check_first_grid(program):
        sys.exit("\n".join(problems))
    print("The manual's commands exist, and the first grid works.")


if __name__ == "__main__":
    main()
