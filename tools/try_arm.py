"""Compares an emulated Arm PC's results with this PC's: try_arm.py PROGRAM KERNEL INITRD [SCENE...]

`scripts/arm` builds all three. This PC needs AVX2, whose build gives the same bits as that for NEON.
"""

import argparse
import array
import random
import subprocess
import tempfile
from pathlib import Path

from harness import SCENE, Grid, check, program_path, running, serving, until

ROOT = Path(__file__).resolve().parents[1]
# QEMU's network has this address for the loopback of the PC that runs it.
HOST = "10.0.2.2"
SMALL = ["--size=96x64", "--samples=16"]


def try_same_bits(grid: Grid, what: str, words: list[str | Path], output: Path) -> None:
    grid.ask(*words, "-o", output)
    on_arm = output.read_bytes()
    output.unlink()
    subprocess.run([grid.program, *words, "--device=native", "-o", output], check=True, capture_output=True)
    check(f"{what} has the same bits as on x86-64", on_arm == output.read_bytes())


def write_matrix(path: Path, code: str, rows: int, columns: int) -> None:
    """Writes random floats as a NumPy file. `code` is "f" or "d"."""
    numbers = array.array(code, (random.random() for _ in range(rows * columns)))
    header = repr({"descr": f"<f{numbers.itemsize}", "fortran_order": False, "shape": (rows, columns)})
    path.write_bytes(b"\x93NUMPY\1\0v\0" + f"{header:117}\n".encode() + numbers.tobytes())


def try_built_in(grid: Grid, folder: Path, scenes: list[Path]) -> None:
    for scene in (SCENE, SCENE.with_name("knots.glb"), SCENE.with_name("marbles.gltf"), *scenes):
        try_same_bits(grid, scene.name, ["render", scene, *SMALL], folder / "picture.exr")
    job = folder / "job.toml"
    for code, name in (("f", "f32"), ("d", "f64")):
        write_matrix(folder / "a.npy", code, 301, 301)
        for kind, keys in (("matmul", "a = 'a.npy'\nb = 'a.npy'"), ("heat", "initial = 'a.npy'\nsteps = 20")):
            job.write_text(f"kind = '{kind}'\n{keys}")
            try_same_bits(grid, f"{kind} in {name}", ["run", job], folder / "result.npy")
    for width in ("1", "1e-9"):
        job.write_text(
            f"kind = 'mandelbrot'\nsize = '96x64'\ncenter = [-0.7436439, 0.1318259]\nwidth = {width}"
        )
        try_same_bits(grid, f"mandelbrot of width {width}", ["run", job], folder / "result.npy")


def try_webassembly(grid: Grid, folder: Path) -> None:
    def printed(start: list[str | Path], *words: str) -> list[bytes]:
        return subprocess.check_output([*start, *words], cwd=folder).splitlines()[:-1]

    source = ROOT / "tests/programs/random_calls.c"
    subprocess.run(["clang", "--target=wasm32-wasi", "-O2", source, "-o", folder / "a.wasm"], check=True)
    words = ["--range=1-5", "--", "./a.wasm"]
    on_arm = printed(grid.command("map", "-o", "arm"), *words)
    here = printed([grid.program, "map", "--json", "-o", "here"], *words)
    check("WebAssembly prints the same bytes as on x86-64", on_arm and on_arm == here)
    findings = until("it answers", lambda: grid.ask("hosts", "show", "1")["findings"])
    check("it runs in the sandbox", any(it["text"].endswith(", and in the sandbox") for it in findings))


def try_quorum(grid: Grid, folder: Path) -> None:
    with grid.agent(folder / "agent"):
        grid.ask("render", SCENE, *SMALL, "--verify=quorum", "-o", folder / "quorum.exr")
    checking = grid.ask("jobs")["jobs"][0]["checking"]
    is_agreed = checking["share"] == 1 and not (
        checking["by_server"] or checking["redone"] or checking["disputed"]
    )
    check("under `quorum` it agrees with an x86-64 agent on every block", is_agreed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("program", "kernel", "initrd"):
        parser.add_argument(name, type=program_path)
    parser.add_argument("scenes", type=Path, nargs="*")
    options = parser.parse_args()
    random.seed(1)
    with tempfile.TemporaryDirectory() as name, serving(options.program, folder := Path(name)) as grid:
        link = grid.link.replace("127.0.0.1", HOST)
        emulator: list[str | Path] = [
            *("qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72", "-smp", "2", "-m", "2G"),
            *("-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-netdev", "user,id=net", "-device", "virtio-net-pci,netdev=net,romfile="),
            *("-kernel", options.kernel, "-initrd", options.initrd, "-append", f"quiet panic=-1 LINK={link}"),
        ]
        log = folder / "console.log"
        try:
            with running(emulator, log, "working as"):
                check(
                    "the Arm agent computes with NEON",
                    until("it names it", lambda: "neon" in log.read_text()),
                )
                try_built_in(grid, folder, options.scenes)
                try_webassembly(grid, folder)
                try_quorum(grid, folder)
        finally:
            print(log.read_text())


if __name__ == "__main__":
    main()
