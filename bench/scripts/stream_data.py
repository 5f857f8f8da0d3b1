#!/usr/bin/env python3
"""Runs a large sliced input on a few agents, and reports the server's memory and the downloads.

Usage: bench/scripts/stream_data.py target/release/idlegrid [--megabytes N] [--copy] [--agents N] [--again]

The agents reach the server through a relay on loopback, which counts every byte sent to them. With
--copy the output is as large as the input. With --again the job is run twice, and the second's downloads
are compared with the first's. Needs NumPy and Linux.
"""

import argparse
import contextlib
import json
import socket
import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
from harness import program_path, running, serving

ROW = 256
SUM = "for (int k = 0; k < IG_LENGTH_0; k++) out[0] += row[k];"
COPY = "for (int k = 0; k < IG_LENGTH_0; k++) out[k] = row[k] + 1;"


class Relay:
    """Forwards a port, and counts the bytes that come back."""

    def __init__(self, port: int) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.sizes: list[int] = []
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def accept(self, port: int) -> None:
        while True:
            agent = self.listener.accept()[0]
            server = socket.create_connection(("127.0.0.1", port))
            for ends in (agent, server, []), (server, agent, self.sizes):
                threading.Thread(target=self.forward, args=ends, daemon=True).start()

    @staticmethod
    def forward(source: socket.socket, sink: socket.socket, sizes: list[int]) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while piece := source.recv(1 << 20):
                sizes.append(len(piece))
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)


def write_job(folder: Path, rows: int, copies: bool) -> None:
    data = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.uint32, (rows, ROW))
    random = np.random.default_rng(1)
    for band in np.array_split(data, 64):
        band[:] = random.integers(1 << 20, size=band.shape, dtype=np.uint32)
    head = "void iteration(ulong i, __global uint *out, __global const uint *row)"
    (folder / "kernel.cl").write_text(f"{head} {{ {COPY if copies else SUM} }}")
    (folder / "job.toml").write_text(
        f'kind = "kernel"\nsource = "kernel.cl"\niterations = {rows}\n'
        f'output = {{ type = "u32", count = {ROW if copies else 1} }}\n'
        'inputs = [{ file = "rows.npy", slice = true }]\n'
    )


def measure(options: argparse.Namespace, folder: Path) -> dict[str, float]:
    program = options.program
    with contextlib.ExitStack() as stack:
        grid = stack.enter_context(serving(program, folder))
        link = urlsplit(grid.link)
        relay = Relay(link.port or 0)
        join = f"--join=http://127.0.0.1:{relay.listener.getsockname()[1]}{link.path}"
        for index in range(options.agents):
            agent = [program, "agent", "run", "--allow-custom", "--threads=1", "--when=always", join]
            data = folder / f"agent-{index}"
            log = folder / f"agent-{index}.log"
            stack.enter_context(running([*agent, "--data", data], log, "working as"))

        run = ("run", folder / "job.toml", "-o", folder / "out.npy", "--placement", options.placement)
        outcome = grid.ask(*run)
        first = sum(relay.sizes)
        peak = Path(f"/proc/{grid.process}/status").read_text().split("VmHWM:")[1].split()[0]
        figures = {
            "seconds": outcome["seconds"],
            "server_peak_mib": int(peak) / 1024,
            "downloaded_over_input": first / (folder / "rows.npy").stat().st_size,
        }
        if options.again:
            figures["seconds_again"] = grid.ask(*run)["seconds"]
            figures["downloaded_again_over_first"] = sum(relay.sizes) / first - 1
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=program_path)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--copy", action="store_true")
    parser.add_argument("--agents", type=int, default=3)
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--placement", default="auto")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_job(folder, options.megabytes * 10**6 // (4 * ROW), options.copy)
        figures = measure(options, folder)
        rows, out = (np.load(folder / file, mmap_mode="r") for file in ("rows.npy", "out.npy"))
        for given, got in zip(np.array_split(rows, 64), np.array_split(out, 64), strict=True):
            wanted = given + 1 if options.copy else given.sum(axis=1, keepdims=True)
            np.testing.assert_array_equal(got, wanted)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
