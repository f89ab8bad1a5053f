#!/usr/bin/env python3
"""Prints the licences of what the wheel links, and fails if one cannot be found.

Usage: scripts/licences.py crates PACKAGE
       scripts/licences.py conda PREFIX PACKAGE...
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# A component's name and version, its SPDX expression, and the files that state its terms.
Component = tuple[str, str, list[Path]]

LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def standard_texts(expression: str) -> list[Path]:
    """The licences that an SPDX expression names, from the copies that come with Rust."""
    folder = Path(output("rustc", "--print", "sysroot").strip(), "share/doc/rust/licenses")
    names = [
        name for name in re.findall(r"[\w.-]+", expression) if name not in ("AND", "OR", "WITH")
    ]
    return [folder / f"{name}.txt" for name in names]


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def crates(package: str) -> Iterator[Component]:
    # `cargo metadata` alone would count the features that the whole workspace turns on.
    tree = ["tree", "--locked", "--package", package, "--edges", "normal,no-proc-macro"]
    lines = output("cargo", *tree, "--prefix", "none").splitlines()
    linked = {tuple(line.split()[:2]) for line in lines}
    host = output("rustc", "--print", "host-tuple").strip()
    metadata = ["metadata", "--locked", "--format-version", "1", "--filter-platform", host]
    for crate in json.loads(output("cargo", *metadata))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            folder, expression = Path(crate["manifest_path"]).parent, crate["license"] or ""
            files = [path for path in files_under(folder) if LICENCE_FILE.match(path.name)]
            name = f"{crate['name']} {crate['version']}"
            yield name, expression, files or standard_texts(expression)


def conda_packages(prefix: Path, names: list[str]) -> Iterator[Component]:
    records = [json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json")]
    installed = {record["name"]: record for record in records}
    for name in names:
        record = installed[name]
        files = files_under(Path(record["extracted_package_dir"], "info/licenses"))
        yield f"{name} {record['version']}", record["license"], files
    # GCC's packages come without the text of their licence.
    if sys.platform == "linux":
        expression = "GPL-3.0-or-later WITH GCC-exception-3.1"
        name = f"libstdc++ and libgcc {installed['libstdcxx']['version']}"
        yield name, expression, standard_texts(expression)


def notice(components: Iterator[Component]) -> str:
    """Each text once, under the components that it covers."""
    covered: dict[str, list[str]] = defaultdict(list)
    for name, expression, files in components:
        if not files or not all(path.is_file() for path in files):
            sys.exit(f"tilex: cannot find the licence of {name} ({expression})")
        for text in dict.fromkeys(path.read_text(encoding="utf-8").strip() for path in files):
            covered[text].append(f"{name} ({expression})")
    rule = "=" * 80
    return "\n\n".join("\n".join([rule, *names, rule, "", text]) for text, names in covered.items())


def main() -> None:
    match sys.argv[1:]:
        case ["crates", package]:
            components = crates(package)
        case ["conda", prefix, *names]:
            components = conda_packages(Path(prefix), names)
        case _:
            sys.exit(__doc__)
    sys.stdout.buffer.write(f"{notice(components)}\n".encode())


if __name__ == "__main__":
    main()
