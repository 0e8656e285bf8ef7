"""Fails if modules of one crate import each other in a circle.

A module counts together with those inside it, so `a::x -> b` and `b -> a::y` make a circle.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from os.path import commonprefix
from pathlib import Path

CRATES = ["cli", "common/src", "coordinator/src", "deploy/src", "worker/src"]
PATH = re.compile(r"\b(crate|(?:super::)*super)::((?:\w+::)*)(?:\{([^;]*)\}|(\w+))")

Module = tuple[str, ...]


def modules(root: Path) -> Iterator[tuple[Module, str]]:
    for file in root.rglob("*.rs"):
        parts = file.relative_to(root).with_suffix("").parts
        code = file.read_text().partition("#[cfg(test)]\nmod tests {")[0]
        yield parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts, re.sub("//.*", "", code)


def imports(module: Module, code: str) -> Iterator[Module]:
    for start, folders, several, one in PATH.findall(code):
        base = () if start == "crate" else module[: len(module) - start.count("super")]
        for name in (several or one).split(","):
            yield base + tuple((folders + name.strip()).split("::"))


def main() -> None:
    for crate in CRATES:
        known = dict(modules(Path(crate)))
        arrows: dict[str, set[str]] = defaultdict(set)
        for module, code in known.items():
            for target in imports(module, code):
                depth = len(commonprefix([module, target])) + 1
                if depth <= len(module) and target[:depth] in known and depth <= len(target):
                    arrows["::".join(module[:depth])].add("::".join(target[:depth]))
        try:
            graphlib.TopologicalSorter(arrows).prepare()
        except graphlib.CycleError as error:
            sys.exit(f"{crate} has a circle of imports: {', '.join(error.args[1])}")


if __name__ == "__main__":
    main()
