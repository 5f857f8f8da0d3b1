"""Prints the registers, scratch memory and spills of the built-in kernels on three makers' GPUs.

scripts/gpu-registers installs the compilers and runs this. For AMD and Intel they are the compilers of
the Linux drivers. NVIDIA's front end is not public, so Clang writes the PTX for NVIDIA's assembler.
"""

import argparse
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "kernels/cl"
KERNELS = ["pathtrace", "pathtrace_staged", "matmul", "mandelbrot", "heat"]
# What an agent passes to a device that rounds correctly and has `fma`, as all three do.
OPTIONS = ["-cl-std=CL1.2", "-cl-fp32-correctly-rounded-divide-sqrt", "-DIG_HAS_FMA", f"-I{SOURCES}"]
CLANG = ["clang-19", "-x", "cl", "-O3", "-S", "-Xclang", "-finclude-default-header", *OPTIONS]


@dataclass
class Use:
    """A kernel's use of one GPU's resources. Each field is text with the compiler's own unit."""

    registers: str
    scratch: str
    spills: str


def run(*command: str | Path, folder: Path) -> str:
    ended = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if ended.returncode:
        raise SystemExit(f"{command[0]} failed:\n{ended.stdout}")
    return ended.stdout


def largest(pattern: str, text: str) -> int:
    """The largest number that the pattern finds, since a kernel's helper functions are listed too."""
    if not (found := re.findall(pattern, text)):
        raise SystemExit(f"the compiler's output has no {pattern!r}:\n{text[-2000:]}")
    return max(map(int, found))


def on_amd(source: Path) -> dict[str, Use]:
    libraries = next(Path("/usr/lib").glob("*/amdgcn/bitcode"))
    target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1030", "-mcode-object-version=4"]
    builtins = ["-Xclang", "-fdeclare-opencl-builtins", f"--rocm-device-lib-path={libraries}"]
    text = run(*CLANG, *target, *builtins, source, "-o", "-", folder=source.parent)
    return {
        re.findall(r"\.symbol: +(\w+)\.kd", facts)[0]: Use(
            str(largest(r"\.vgpr_count: +(\d+)", facts)),
            f"{largest(r'.private_segment_fixed_size: +([0-9]+)', facts)} bytes",
            f"{largest(r'.vgpr_spill_count: +([0-9]+)', facts)} registers",
        )
        for facts in text.split("amdhsa.kernels:")[1].split("\n  - .")[1:]
    }


def on_nvidia(source: Path, ptxas: Path) -> dict[str, Use]:
    target = ["-target", "nvptx64-nvidia-nvcl", "-march=sm_86"]
    target += ["-Xclang", "-target-feature", "-Xclang", "+ptx78"]
    library = Path("target/libclc/usr/lib/clc/nvptx64--nvidiacl.bc").resolve()
    builtins = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(library)]
    run(*CLANG, *target, *builtins, source, "-o", "kernel.ptx", folder=source.parent)
    text = run(ptxas, "-v", "-arch=sm_86", "kernel.ptx", folder=source.parent)
    return {
        facts.split("'")[0]: Use(
            str(largest(r"Used (\d+) registers", facts)),
            f"{largest(r'([0-9]+) bytes stack frame', facts)} bytes",
            f"{largest(r'([0-9]+) bytes spill stores', facts)} bytes",
        )
        for facts in text.split("Compiling entry function '")[1:]
    }


def on_intel(source: Path) -> dict[str, Use]:
    options = ["-device", "tgllp", "-options", " ".join(OPTIONS), "-output", "kernel", "-output_no_suffix"]
    log = run("ocloc", "compile", "--format", "zebin", "-file", source, *options, folder=source.parent)
    binary = next(path for path in source.parent.glob("kernel*") if path.suffix in ("", ".bin"))
    # The binary describes itself in YAML, and leaves out a buffer that it does not need.
    uses: dict[str, Use] = {}
    for facts in binary.read_bytes().decode("latin-1").split("- name:")[1:]:
        name = facts.split()[0]
        if "grf_count" in facts and not name.startswith("Intel_"):
            registers = largest(r"grf_count: +(\d+)", facts)
            lanes = largest(r"simd_size: +(\d+)", facts)
            scratch = sum(map(int, re.findall(r"usage: +\w+\s+size: +(\d+)", facts)))
            spills = max(map(int, re.findall(rf"kernel {name} .*spilled around (\d+)", log)), default=0)
            uses[name] = Use(
                f"{registers} ({lanes} lanes)", f"{scratch} bytes a thread", f"{spills} registers"
            )
    return uses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ptxas", type=Path, required=True, help="NVIDIA's assembler")
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"any of {', '.join(KERNELS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.kernels) - set(KERNELS):
        parser.error(f"there is no kernel {', '.join(sorted(unknown))}")

    print("| kernel | GPU | registers | scratch memory | spills |\n|---|---|---|---|---|")
    for kernel in arguments.kernels or KERNELS:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "source.cl")
            source.write_text("".join(f'#include "{file}.cl"\n' for file in ["prelude", "real", kernel]))
            uses = {
                "AMD gfx1030": on_amd(source),
                "NVIDIA sm_86": on_nvidia(source, arguments.ptxas.absolute()),
                "Intel Xe-LP": on_intel(source),
            }
        for gpu, functions in uses.items():
            for name, use in functions.items():
                print(f"| `{name}` | {gpu} | {use.registers} | {use.scratch} | {use.spills} |", flush=True)


if __name__ == "__main__":
    main()
