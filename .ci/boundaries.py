"""Fails if code names what is another part's to know, or modules import each other in a circle.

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
#: What only its owners may name: a pattern, where it is looked for, and the owners.
OWNED = [
    (
        r"\bPool\b|scavenge_common::pool\b",
        ["worker/src"],
        [
            "worker/src/start.rs",
            "worker/src/debug/mod.rs",
            "worker/src/workspace",
            "worker/src/pool_link",
        ],
    ),
    (r"\b(SLURMD?|SRUN|SBATCH|_CONDOR|PBS|LSB|SGE)_", CRATES, ["deploy/src"]),
    (r"\bWorkspaces?\b", ["worker/src/keeper", "worker/src/machine"], []),
]

Module = tuple[str, ...]


def code_of(file: Path) -> str:
    """Without its comments and its tests."""
    return re.sub("//.*", "", file.read_text().partition("#[cfg(test)]\nmod tests {")[0])


def trespasses() -> Iterator[str]:
    for pattern, folders, owners in OWNED:
        for file in (it for folder in folders for it in Path(folder).rglob("*.rs")):
            found = re.search(pattern, code_of(file))
            if found and not any(file.is_relative_to(owner) for owner in owners):
                yield f"{file} must not name {found[0]}; see docs/architecture.md"


def modules(root: Path) -> Iterator[tuple[Module, str]]:
    for file in root.rglob("*.rs"):
        parts = file.relative_to(root).with_suffix("").parts
        yield parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts, code_of(file)


def imports(module: Module, code: str) -> Iterator[Module]:
    for start, folders, several, one in PATH.findall(code):
        base = () if start == "crate" else module[: len(module) - start.count("super")]
        for name in (several or one).split(","):
            yield base + tuple((folders + name.strip()).split("::"))


def main() -> None:
    if found := list(trespasses()):
        sys.exit("\n".join(found))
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
