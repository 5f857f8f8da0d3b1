#!/usr/bin/env python3
"""Measure how fast a peer scheduler dispatches no-op tasks, as a baseline for idlegrid.

Install first: pip install dask distributed hyperqueue

Starts the peer with 2 single-slot workers, warms it up, times N tasks from submission until
the client knows all succeeded, and stops it. The last line is `NAME tasks_per_second X`.
Neither peer writes task state to disk here.

dask        A task is a Python call in a worker process; results are fetched.
hyperqueue  A task spawns `true`, output off. Server and workers are threads of one process.
            The Python package has no `hq` command, so no journal. Its listeners cannot be
            limited to 127.0.0.1, so it runs in a network namespace that has only loopback.
            That needs Linux, `unshare`, `ip`, and user namespaces.
"""

import argparse
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

WORKERS = 2
WARM_UP = 50  # tasks
TIMEOUT = 25  # seconds for one batch of tasks
POLL = 0.02  # seconds


def timed(run: Callable[[int], None], tasks: int) -> float:
    run(WARM_UP)
    start = time.perf_counter()
    run(tasks)
    return time.perf_counter() - start


def noop(index: int) -> int:
    return index


def measure_dask(tasks: int, scratch: str) -> float:
    import dask
    from distributed import Client, LocalCluster, wait

    def run(count: int) -> None:
        futures = client.map(noop, range(count), pure=False)
        wait(futures, timeout=TIMEOUT)
        if client.gather(futures) != list(range(count)):
            sys.exit("dask returned wrong results")

    dask.config.set({"temporary-directory": scratch})
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            silence_logs=logging.CRITICAL,  # a normal shutdown logs heartbeat errors
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # HTTP opens even with no dashboard
        ) as cluster,
        Client(cluster) as client,
    ):
        return timed(run, tasks)


def measure_hyperqueue(tasks: int, scratch: str) -> float:
    from hyperqueue import Job
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    def run(count: int) -> None:
        job = Job(default_workdir=scratch)
        for _ in range(count):
            job.program(["true"], stdout=None, stderr=None)
        job_id = client.submit(job).id
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            status = job_status(client, job_id)
            if status["completed"]:
                if status["finished"] != count:
                    sys.exit(f"hyperqueue tasks failed: {status}")
                return
            time.sleep(POLL)
        sys.exit(f"hyperqueue did not finish in {TIMEOUT} s")

    with LocalCluster(scratch) as cluster:
        for _ in range(WORKERS):
            cluster.start_worker(WorkerConfig(cores=1))
        client = cluster.client()
        return timed(run, tasks)


def job_status(client: Any, job_id: int) -> Any:
    """Poll once. HyperQueue's own wait would round every timing up to a whole second."""

    class Polled(Exception):
        pass

    def leave(jobs: Any) -> None:
        raise Polled(jobs[job_id])

    try:
        client.connection.wait_for_jobs([job_id], leave)
    except Polled as polled:
        return polled.args[0]


def confine_to_loopback() -> None:
    """Restart this program in a private network namespace, where its host name is 127.0.0.1."""
    if os.environ.get("PEER_DISPATCH_CONFINED") != str(os.getpid()):
        os.environ["PEER_DISPATCH_CONFINED"] = str(os.getpid())
        unshare = ["unshare", "--map-root-user", "--net", "--uts"]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    socket.sethostname("127.0.0.1")


def main() -> None:
    peers = {"dask": measure_dask, "hyperqueue": measure_hyperqueue}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("--tasks", type=int, default=1000, metavar="N")
    args = parser.parse_args()
    if args.tasks < 1:
        parser.error("--tasks must be at least 1")
    if args.peer == "hyperqueue":
        confine_to_loopback()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # unwind, stopping the peer
    with tempfile.TemporaryDirectory(prefix="peer-dispatch-") as scratch:
        seconds = peers[args.peer](args.tasks, scratch)
    print(f"{args.peer} tasks {args.tasks} seconds {seconds:.3f}")
    print(f"{args.peer} tasks_per_second {args.tasks / seconds:.1f}")


if __name__ == "__main__":
    main()
