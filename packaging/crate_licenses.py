#!/usr/bin/env python3
"""Prints the licences of the crates that are linked into `millrace` on this machine, each text once."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"(licen[cs]es?|copying|notice)([-._].*)?", re.IGNORECASE)


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=TOP, text=True)


def main() -> None:
    tree = cargo("tree", "-p", "millrace", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    users: dict[str, set[str]] = defaultdict(set)
    for package in json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))["packages"]:
        if package["source"] is None or (package["name"], f"v{package['version']}") not in linked:
            continue
        name, folder = f"{package['name']} {package['version']}", Path(package["manifest_path"]).parent
        print(f"{name}: {package['license']}, {package['repository'] or 'on crates.io'}")
        # One level down are the licences of the C libraries that a crate builds.
        for path in [*folder.glob("*"), *folder.glob("*/*")]:
            if path.is_file() and path.suffix != ".rs" and NOTICE.fullmatch(path.name):
                users[path.read_text(encoding="utf-8", errors="replace").strip()].add(name)
    for text, names in sorted(users.items(), key=lambda item: (min(item[1]), item[0])):
        print(f"\n{'=' * 80}\n{', '.join(sorted(names))}\n{'=' * 80}\n\n{text}")


if __name__ == "__main__":
    main()
