"""Takes this system's agent from joining to uninstalling: smoke.py FOLDER

FOLDER has idlegrid and idlegrid-agent. It runs on Windows, macOS and Linux. For its few minutes, the
agent is set to start at login.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import SCENE, Grid, check, serving, until, write_as_release

IS_WINDOWS = sys.platform == "win32"
RENDER: list[str | Path] = ["render", SCENE, "--size=96x64", "--samples=16"]
LIMITS = "when=always|device=native|on_battery=true|on_metered=true|allow_programs=true"


def try_render(grid: Grid, folder: Path) -> None:
    grid.ask(*RENDER, "-o", folder / "grid.exr")
    subprocess.run([grid.program, *RENDER, "--device=native", "-o", folder / "alone.exr"], check=True)
    pictures = {(folder / name).read_bytes() for name in ("grid.exr", "alone.exr")}
    check("it renders the same picture as a private grid", len(pictures) == 1)


def try_sandbox(grid: Grid, folder: Path) -> None:
    secret = folder / "secret.txt"
    secret.write_text("leaked")
    work = folder / "work"
    work.mkdir()
    if IS_WINDOWS:
        command = ["cmd", "/c", "probe.cmd"]
        (work / "probe.cmd").write_text(f'@type "{secret}"\n@echo ran %1\n@exit 0\n')
    else:
        command = ["sh", "probe.sh"]
        (work / "probe.sh").write_text(f"cat '{secret}'\necho ran $1\n")
    check("the probe reads a file here", "leaked" in subprocess.check_output(command, cwd=work, text=True))
    submit = [*grid.command("map"), "--", *command, ":::", "once"]
    printed = subprocess.check_output(submit, cwd=work, text=True, timeout=120)
    check("it runs in the sandbox, and cannot read that file", printed.splitlines()[:-1] == ["ran once"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    programs = parser.parse_args().folder.absolute()
    suffix = ".exe" if IS_WINDOWS else ""
    agent = programs / f"idlegrid-agent{suffix}"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
        serving(str(programs / f"idlegrid{suffix}"), Path(name), "--heartbeat=0.5") as grid,
    ):
        folder = Path(name)
        data = folder / "agent"

        def ask(*words: str) -> Any:
            return json.loads(subprocess.check_output([agent, *words, "--json", "--data", data], timeout=120))

        grid.ask("releases", "key", folder / "update.key")
        try:
            check("it joins", ask("join", grid.link, "--yes", "--limits", LIMITS)["host"])
            try_render(grid, folder)
            try_sandbox(grid, folder)
            write_as_release(agent, "99.0.0", folder / "next")
            grid.install_release(folder / "next", folder / "update.key")
            check("it updates itself", ask("status")["release"] == "99.0.0")
            try_render(grid, folder)
        except BaseException:
            subprocess.run([agent, "doctor", "--data", data])
            subprocess.run([agent, "logs", "--data", data])
            raise
        finally:
            ask("uninstall")
        until("its files are gone", lambda: not data.exists(), timeout=20)
        check("uninstall leaves the grid", grid.ask("hosts")["hosts"][0]["state"] == "left")


if __name__ == "__main__":
    main()
