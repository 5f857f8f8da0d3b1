#!/usr/bin/env python3
"""Writes the licences of the libraries that the programs are built from, on any system: notices.py FILE"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"(.*\.)?(licen[cs]e|copying|copyright|notice|unlicense)", re.IGNORECASE)
SOURCE_SUFFIXES = {".rs", ".c", ".h", ".py", ".sh", ".json", ".toml", ".yml"}
HEAD = """idlegrid is built from the Rust standard library (MIT OR Apache-2.0) and from the libraries below.
Some are used on only one system. The source of each crate is at https://crates.io/crates/NAME/VERSION.
"""


def linked_crates() -> Iterator[Any]:
    """Those that the workspace's crates depend on, except for tests and build scripts."""
    metadata = json.loads(
        subprocess.check_output(["cargo", "metadata", "--locked", "--format-version=1"], cwd=ROOT)
    )
    dependencies = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    linked = set()
    unvisited = [*metadata["workspace_members"]]
    while unvisited:
        if (crate := unvisited.pop()) not in linked:
            linked.add(crate)
            unvisited += [
                it["pkg"] for it in dependencies[crate] if any(not k["kind"] for k in it["dep_kinds"])
            ]
    return (package for package in metadata["packages"] if package["id"] in linked and package["source"])


def notices_in(folder: Path) -> Iterator[str]:
    """The licence files of a folder, and of any C library within it."""
    for path in sorted(folder.rglob("*")):
        if NOTICE.match(path.name) and path.suffix not in SOURCE_SUFFIXES and path.is_file():
            yield path.read_text(encoding="utf-8", errors="replace").strip()


def main() -> None:
    lines = [HEAD]
    users: dict[str, dict[str, None]] = defaultdict(dict)  # by the text of a licence
    for crate in linked_crates():
        name = f"{crate['name']} {crate['version']}"
        authors = f", by {', '.join(crate['authors'])}" if crate["authors"] else ""
        lines.append(f"{name}: {crate['license'] or 'see below'}{authors}")
        for text in notices_in(Path(crate["manifest_path"]).parent):
            users[text][name] = None
    for text in notices_in(ROOT / "web/site/vendor"):
        users[text]["the web pages' library for hashing"] = None
    for text, names in users.items():
        lines += ["", "=" * 80, ", ".join(names), "=" * 80, "", text]
    Path(sys.argv[1]).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
