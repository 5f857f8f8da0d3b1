"""Tests the Windows agent under Wine against the Linux server, from joining to uninstalling.

Usage: python3 tools/try_wine.py target/release/idlegrid idlegrid-agent.exe

`scripts/wine` builds both, and sets Wine up. Needs Wine, MinGW, wixl and Xvfb.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness import SCENE, Grid, check, program_path, serving, until, write_as_release, xvfb

RENDER: list[str | Path] = ["render", SCENE, "--size=160x120", "--samples=64"]
RUN_KEY = r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run"
# The agent must not pause because other programs are busy.
ANY_LOAD = "--set=others_cpu=100"
# Copies its first argument to its second, and prints its third.
COPY = """
#include <stdio.h>
#include <windows.h>
int wmain(int count, wchar_t **words) {
    char item[99];
    WideCharToMultiByte(CP_UTF8, 0, words[3], -1, item, sizeof item, 0, 0);
    puts(item);
    return !CopyFileW(words[1], words[2], 1);
}
"""


def wine(*words: str) -> str:
    # The output goes to a file, since Wine's background processes would hold a pipe open.
    with tempfile.TemporaryFile("w+") as output:
        ended = subprocess.run(["wine", *words], stdin=subprocess.DEVNULL, stdout=output, timeout=120)
        output.seek(0)
        return output.read() or json.dumps(
            {"error": f"it printed nothing, and ended with {ended.returncode}"}
        )


def ask(agent: str, *words: str) -> Any:
    reply = json.loads(wine(agent, *words, "--json").splitlines()[-1])
    if "error" in reply:
        raise SystemExit(f"FAILED: {words[0]}: {reply['error']}")
    return reply


def wait_for_state(agent: str, state: str) -> Any:
    return until(f"it is {state}", lambda: (status := ask(agent, "status"))["state"] == state and status)


def leftovers() -> list[Path]:
    """The files of idlegrid on Wine's C: drive."""
    return [*Path(os.environ["WINEPREFIX"], "drive_c").rglob("*idlegrid*")]


def try_at_login(grid: Grid, agent: str, folder: Path) -> None:
    joined = ask(agent, "join", grid.link, "--yes", ANY_LOAD, "--set=idle_after=1s")
    check(f"it joins as host {joined['host']}, and goes by {joined['idle_source']}", joined["idle_source"])
    check("it starts at login", "idlegrid-agent.exe" in wine("reg", "query", RUN_KEY))

    wait_for_state(agent, "waiting")
    grid.ask(*RENDER, "-o", folder / "windows.exr")
    blocks = grid.ask("jobs")["jobs"][0]["blocks"]
    check(f"the server accepts all its {blocks} blocks", grid.ask("hosts")["hosts"][0]["blocks"] == blocks)
    subprocess.run([grid.program, *RENDER, "--device=native", "-o", folder / "linux.exr"], check=True)
    pictures = {(folder / name).read_bytes() for name in ("windows.exr", "linux.exr")}
    check("its picture has the same bits as that of Linux", len(pictures) == 1)

    ask(agent, "limits", "device=opencl")
    until("it has changed device", lambda: "x86_64 CPU" not in str(ask(agent, "status")["devices"]))
    grid.ask(*RENDER, "-o", folder / "opencl.exr")
    check("it renders through OpenCL too", "native" not in ask(agent, "devices")["devices"][0]["driver"])
    ask(agent, "limits", "device=native")

    try_programs(grid, agent, folder)
    try_webassembly(grid, agent, folder)

    with grid.busy(folder):
        wait_for_state(agent, "working")
        ask(agent, "limits", "idle_after=24h")
        check(
            "recent input makes it step aside",
            wait_for_state(agent, "paused")["holds"][0]["reason"] == "input",
        )
        ask(agent, "limits", "idle_after=1s")
        wait_for_state(agent, "working")
        check("it pauses", ask(agent, "pause", "1h")["holds"][0]["reason"] == "paused")
        until("it has handed back", lambda: grid.ask("jobs")["jobs"][0]["devices"] == 0, timeout=10)
    check("doctor finds no problem", all(c["verdict"] != "problem" for c in ask(agent, "doctor")["checks"]))
    # Uninstall through the installed copy, which has to delete itself.
    ask(str(next(path for path in leftovers() if path.suffix == ".exe")), "uninstall")
    until("its files are gone", lambda: not leftovers(), timeout=20)
    check("uninstall leaves nothing", "idlegrid" not in wine("reg", "query", RUN_KEY))


def try_programs(grid: Grid, agent: str, folder: Path) -> None:
    """Wine has no AppContainer, so programs run only with the sandbox switched off."""
    work = folder / "work"
    work.mkdir()
    (work / "in é.txt").write_text("text")
    subprocess.run(
        ["x86_64-w64-mingw32-gcc", "-municode", "-xc", "-", "-o", work / "copy.exe"],
        input=COPY,
        text=True,
        check=True,
    )
    items = ["a b", 'say "hi"', "$(x) %PATH% & ^", "-é", "end\\"]
    ask(agent, "limits", "allow_programs=true")
    submit = [
        *grid.command("map", "--detach"),
        "--",
        "./copy.exe",
        "in é.txt",
        "{#}.out",
        "{}",
        ":::",
        *items,
    ]
    job = str(json.loads(subprocess.check_output(submit, cwd=work))["job"])

    def causes() -> list[str]:
        return [reason["cause"] for reason in grid.ask("jobs")["jobs"][0]["reasons"]]

    until("the job is refused", lambda: causes() == ["sandbox"])
    check("it refuses programs by default", grid.ask("jobs")["jobs"][0]["progress"] == 0)
    reason = next(c["text"] for c in ask(agent, "doctor")["checks"] if c["what"] == "programs")
    check(f"doctor says why ({reason})", "refused" in reason)

    ask(agent, "limits", "program_sandbox=false")
    until("the job ends", lambda: not grid.open_jobs())
    download = grid.command("jobs", "download", job, "-o", work / "out")
    printed = subprocess.check_output(download, text=True).splitlines()[:-1]
    check("with the sandbox off it runs them, and items arrive as they are", printed == items)
    check(
        "their files come back",
        [path.read_text() for path in (work / "out").iterdir()] == ["text"] * len(items),
    )
    ask(agent, "limits", "allow_programs=false", "program_sandbox=true")


def try_webassembly(grid: Grid, agent: str, folder: Path) -> None:
    """A module needs no sandbox. Its files have names that Windows would confuse or refuse."""
    work = folder / "wasm"
    (work / "data").mkdir(parents=True)
    for name in ("input.txt", "other.txt"):
        (work / "data" / name).write_text(name)
    ask(agent, "limits", "allow_custom=true")
    for name in ("files", "random_calls"):
        source = Path(__file__).resolve().parents[1] / f"tests/programs/{name}.c"
        subprocess.run(["clang", "--target=wasm32-wasi", "-O2", source, "-o", work / "a.wasm"], check=True)
        results = []
        for place, start in (("wine", grid.command("map")), ("linux", [Path(grid.program), "map", "--json"])):
            output = folder / f"{name}-{place}"
            flags: list[str | Path] = ["--with=data", "--env=GREETING=hello", "--range=1-5", "-o", output]
            printed = subprocess.check_output([*start, *flags, "--", "./a.wasm"], cwd=work)
            files = {
                path.relative_to(output): path.read_bytes() for path in output.rglob("*") if path.is_file()
            }
            results.append((printed.splitlines()[:-1], files))
        check(f"{name}.wasm gives the same bytes as on Linux", results[0] == results[1])
    subprocess.run([Path(__file__).with_name("build_bzip2.py")], cwd=work, check=True)
    (work / "text").write_bytes((Path(__file__).resolve().parents[1] / "docs/openapi.json").read_bytes())
    subprocess.check_output([*grid.command("map"), "--", "./bzip2.wasm", "-k", ":::", "text"], cwd=work)
    native = subprocess.check_output(["./bzip2", "-c", "text"], cwd=work)
    check("bzip2 gives its native bytes", (work / "idlegrid-results/text.bz2").read_bytes() == native)
    ask(agent, "limits", "allow_custom=false")


def make_msi(agent: str, release: str, folder: Path) -> str:
    write_as_release(Path(agent), release, folder / f"{release}.exe")
    script = Path(__file__).resolve().parents[1] / "scripts/package-msi"
    subprocess.run([script, folder / f"{release}.exe", folder / f"{release}.msi"], check=True)
    return f"Z:{folder}/{release}.msi".replace("/", "\\")


def msiexec(*words: str) -> int:
    command = ["wine", "msiexec", *words, "/qn"]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=120
    ).returncode


def try_installer(grid: Grid, agent: str, folder: Path) -> None:
    """The MSI sets the agent up as a service. Wine reports nobody as logged in, so that computes."""
    first, second = (make_msi(agent, release, folder) for release in ("1.0.0", "2.0.0"))
    check("an MSI with a wrong link fails", msiexec("/i", first, f"LINK={grid.link}wrong") != 0)
    check("it leaves nothing", not leftovers())

    grid.ask("releases", "key", folder / "update.key")
    link = grid.ask("links", "create", "Room 12", "--trusted", "--site=room-12")["secret"]
    grid.ask("limits", "--site=room-12", "threads=1", "shares.cpu=90")
    limits = "LIMITS=others_cpu=100|shares.cpu=80|device=native"
    check("the MSI installs silently", msiexec("/i", first, f"LINK={link}", limits) == 0)
    check("it runs as a service", "idlegrid-agent-service" in wine("net", "start"))
    host = ask(agent, "status")["host"]
    until("it has the site's limits", lambda: ask(agent, "limits")["threads"] == 1)
    check("it takes them, and keeps a stricter one", ask(agent, "limits")["shares.cpu"] == 80)

    def check_render(release: str) -> None:
        until(f"it runs {release}", lambda: ask(agent, "status")["release"] == release)
        grid.ask(*RENDER, "-o", folder / f"{release}.exr")
        is_right = (folder / f"{release}.exr").read_bytes() == (folder / "linux.exr").read_bytes()
        check(
            f"release {release} renders, as the same host", is_right and ask(agent, "status")["host"] == host
        )

    check_render("1.0.0")
    check("the admin gets doctor's findings", grid.ask("hosts", "show", str(host))["findings"])
    # In an upgrade, Windows removes the earlier release with this property set. Wine does not set it.
    msiexec("/x", first, "UPGRADINGPRODUCTCODE=next")
    check("a later MSI upgrades it", msiexec("/i", second) == 0)
    check_render("2.0.0")
    check("the earlier MSI is refused", msiexec("/i", first) != 0)
    write_as_release(Path(agent), "3.0.0", folder / "3.0.0.exe")
    grid.install_release(folder / "3.0.0.exe", folder / "update.key")
    check_render("3.0.0")
    wine("net", "stop", "idlegrid-agent-service")
    check("Windows can stop it", wait_for_state(agent, "stopped"))
    wine("net", "start", "idlegrid-agent-service")
    check_render("3.0.0")

    check("the MSI is removed", msiexec("/x", second) == 0)
    services = wine("reg", "query", r"HKLM\System\CurrentControlSet\Services")
    check("nothing is left", not leftovers() and "idlegrid" not in services)
    check("the server knows", grid.ask("hosts", "show", str(host))["host"]["state"] == "left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=program_path)
    parser.add_argument("agent", type=program_path)
    options = parser.parse_args()
    if "WINEPREFIX" not in os.environ:
        parser.error("WINEPREFIX must name a prefix that is there for this alone")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["DISPLAY"] = stack.enter_context(xvfb(folder))
        # This ends only the processes of this Wine prefix.
        stack.callback(subprocess.run, ["wineserver", "--kill"])
        subprocess.run(["wineserver", "--persistent"], check=True)
        grid = stack.enter_context(serving(options.program, folder, "--heartbeat=1"))
        try_at_login(grid, options.agent, folder)
        try_installer(grid, options.agent, folder)


if __name__ == "__main__":
    main()
