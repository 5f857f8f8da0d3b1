#!/usr/bin/env python3
"""Kill or freeze the leader of two servers, and print the time until a running job stores its next result.

Two real agents call through a balancer that passes each connection to the next server that accepts it, and
never looks at their health. Give a scratch database and bucket. Needs Linux, and only the standard library.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import signal
import socket
import socketserver
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
from harness import Grid, program_path, serving, until


def forward(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while piece := source.recv(1 << 16):
            sink.sendall(piece)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def balancing(grids: list[Grid], first: int) -> Iterator[str]:
    """Runs a round-robin balancer, and yields a join link through it.

    The `first` connections all go to the first server.
    """
    ports = [int(grid.url.rsplit(":", 1)[1]) for grid in grids]
    turns = itertools.chain([0] * first, itertools.count())

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            turn = next(turns)
            for port in (ports[(turn + step) % len(ports)] for step in range(len(ports))):
                with (
                    contextlib.suppress(ConnectionRefusedError),
                    socket.create_connection(("127.0.0.1", port)) as server,
                ):
                    threading.Thread(target=forward, args=(server, self.request), daemon=True).start()
                    return forward(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as balancer:
        balancer.daemon_threads = True
        threading.Thread(target=balancer.serve_forever, daemon=True).start()
        yield grids[0].link.replace(grids[0].url, f"http://127.0.0.1:{balancer.server_address[1]}")
        balancer.shutdown()


def failover_seconds(program: str, flags: list[str], fault: signal.Signals, is_pinned: bool) -> float:
    """Sends `fault` to the leader, and returns the seconds until the job makes progress again."""
    with contextlib.ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        old, new = grids = [stack.enter_context(serving(program, folder, *flags)) for folder in folders]
        link = stack.enter_context(balancing(grids, 4 if is_pinned else 0))
        for folder in folders:
            stack.enter_context(old.agent(folder / "agent", link))
        stack.enter_context(new.busy(folders[1]))
        job = new.open_jobs()[0]

        def progress() -> float:
            return next(float(each["progress"]) for each in new.ask("jobs")["jobs"] if each["id"] == job)

        until("it is under way", progress)
        time.sleep(5 + 5 * random.random())
        stack.callback(os.kill, old.process, signal.SIGKILL)
        began = time.monotonic()
        os.kill(old.process, fault)
        # This reading waits for the new leader, so the measured time may be too long but is never too short.
        before = progress()
        until("it goes on", lambda: progress() > before, every=0.05)
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=program_path)
    parser.add_argument("--database", required=True)
    parser.add_argument("--blobs", required=True)
    parser.add_argument("--runs", type=int, default=4, help="in every second run, all agents call the leader")
    options = parser.parse_args()
    flags = ["--database", options.database, "--blobs", options.blobs]
    for fault in (signal.SIGKILL, signal.SIGSTOP):
        seconds = [
            round(failover_seconds(options.program, flags, fault, run % 2 == 0), 1)
            for run in range(options.runs)
        ]
        print(json.dumps({"fault": fault.name, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
