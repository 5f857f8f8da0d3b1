#!/usr/bin/env python3
"""Record what a release stores and what its agent sends, for tests/releases.rs to check later releases with.

Run it once for each released format: record_release.py target/release/idlegrid tests/releases/format-N.zip

The zip holds:
  server/      a stopped server's data folder. Host 1 has finished job 1, and part of the paused job 2
  script.json  a password, the API's answers, and the calls with which a new agent finished job 2
  calls/N      the body of each of those calls
  done.exr     the picture of job 1
  resumed.exr  the picture of job 2

Needs only the standard library.
"""

import argparse
import contextlib
import http.client
import json
import shutil
import subprocess
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import SCENE, Grid, program_path, serving, until

PERSON = {"name": "Zoë", "password": "a recorded password"}
# The API paths whose answers are recorded.
PATHS = (
    *("accounts", "settings", "links"),
    *("jobs/1", "jobs/1/attempts", "jobs/1/hosts", "jobs/1/timeline"),
    *("jobs/2/attempts", "jobs/2/hosts"),
)
KEPT_HEADERS = ("authorization", "content-type", "range", "user-agent")

Call = tuple[dict[str, Any], bytes]


def fetch(grid: Grid, path: str, body: object = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    call = urllib.request.Request(
        f"{grid.url}/api/v1/{path}", data, {"Authorization": f"Bearer {grid.token}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call) as reply:
        return bytes(reply.read())


def ask(grid: Grid, path: str, body: object = None) -> Any:
    return json.loads(fetch(grid, path, body))


@contextlib.contextmanager
def recording(grid: Grid, calls: list[Call]) -> Iterator[str]:
    """Runs a proxy that appends each call and its reply to `calls`, and yields a join link through it."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name: self.headers[name] for name in KEPT_HEADERS if name in self.headers}
            with contextlib.closing(http.client.HTTPConnection(grid.url.removeprefix("http://"))) as server:
                server.request(self.command, self.path, body, headers)
                reply = server.getresponse()
                content = reply.read()
            call = {"method": self.command, "path": self.path, "headers": headers, "status": reply.status}
            is_json = reply.getheader("content-type") == "application/json"
            calls.append(({**call, "reply": json.loads(content) if is_json else None}, body))
            with contextlib.suppress(ConnectionError):
                self.send_response(reply.status)
                self.send_header("content-length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield grid.link.replace(grid.url, f"http://127.0.0.1:{proxy.server_port}")
        proxy.shutdown()


def fill(grid: Grid, folder: Path, kept: Path) -> None:
    """Gives a new grid an account, a join link, a finished job and a paused one."""
    invitation = ask(grid, "invitations", {"name": "first", "role": "owner"})["secret"]
    ask(grid, "accounts", {**PERSON, "invitation": invitation.rsplit("/", 1)[1]})
    ask(grid, "links", {"name": "home", "volunteer": PERSON["name"], "existing": True})
    with grid.agent(folder / "first"):
        grid.ask("render", SCENE, "--size=24x16", "--samples=8", "-o", kept / "done.exr")
        slow = grid.command(
            "render", SCENE, "--size=32x32", "--samples=500", "--rule=pss", "-o", folder / "no.exr"
        )
        # The client is killed, because it cancels its job if it is ended in any other way.
        with subprocess.Popen(slow, stderr=subprocess.DEVNULL) as client:
            until("it is there", grid.open_jobs, every=0.005)
            until("it is under way", lambda: ask(grid, "jobs/2")["progress"] > 0.3, every=0.005)
            ask(grid, "jobs/2/pause", {})
            client.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=program_path)
    parser.add_argument("zip", type=Path)
    options = parser.parse_args()
    if options.zip.exists():
        parser.error(f"{options.zip} exists, and a recording is never replaced")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kept = folder / "kept"
        (kept / "calls").mkdir(parents=True)
        with serving(options.program, folder) as grid:
            fill(grid, folder, kept)
        shutil.copytree(folder / "server", kept / "server")
        calls: list[Call] = []
        with serving(options.program, folder) as grid:
            answers = {path: ask(grid, path) for path in PATHS}
            ask(grid, "jobs/2/resume", {})
            with recording(grid, calls) as link, grid.agent(folder / "second", link):
                until("it is done", lambda: ask(grid, "jobs/2")["state"] == "done")
            (kept / "resumed.exr").write_bytes(fetch(grid, "jobs/2/result?format=exr"))
        # Drop the calls after the last result, which only wait for work.
        while not (calls[-1][0]["reply"] or {}).get("receipts"):
            calls.pop()
        for number, (_, body) in enumerate(calls):
            (kept / f"calls/{number}").write_bytes(body)
        script = {"sign_in": {"sign_in": PERSON}, "answers": answers, "calls": [call for call, _ in calls]}
        (kept / "script.json").write_text(json.dumps(script, indent=1))
        shutil.make_archive(str(options.zip.with_suffix("")), "zip", kept)


if __name__ == "__main__":
    main()
