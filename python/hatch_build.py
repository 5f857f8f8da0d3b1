"""Puts the programs into the wheel, if `scripts/package` names their folder in IDLEGRID_WHEEL_PROGRAMS."""

import os
import platform
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def platform_tag(programs: list[Path]) -> str:
    """The oldest system that the programs are sure to run on."""
    if sys.platform == "linux":
        needs = re.findall(r"GLIBC_2\.(\d+)", subprocess.check_output(["objdump", "-p", *programs], text=True))
        family = f"manylinux_2_{max(map(int, needs))}" if needs else "linux"
        return f"{family}_{platform.machine()}"
    if sys.platform == "darwin":
        return f"macosx_11_0_{platform.machine()}"
    return sysconfig.get_platform().replace("-", "_")


class AddPrograms(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if folder := os.environ.get("IDLEGRID_WHEEL_PROGRAMS"):
            programs = [*Path(folder).glob("idlegrid*")]
            build_data["shared_scripts"] = {str(path): path.name for path in programs}
            build_data["extra_metadata"] = {str(Path(folder, "THIRD-PARTY.txt")): "THIRD-PARTY.txt"}
            build_data["tag"] = f"py3-none-{platform_tag(programs)}"
            build_data["pure_python"] = False
