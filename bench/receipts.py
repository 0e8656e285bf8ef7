"""What receipts cost: a task's time, the pool's room, and the check of a finished batch."""

import statistics
import sys
from collections.abc import Iterator

from lab import Lab, lab, megabytes

READER = """import os, sys, time
started = time.monotonic()
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        with open(f"{folder}/{name}", "rb") as file:
            file.read()
print(time.monotonic() - started)
"""
IMPORTER = """import time
started = time.monotonic()
import torch
print(time.monotonic() - started)
"""


def _make_files(here: Lab, count: int) -> None:
    """A thousand to a folder, as in a dataset of images."""
    for number in range(count):
        folder = here.folder / f"data/{number // 1000}"
        if number % 1000 == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.jpg").write_bytes(b"x" * 1000 if count < 10**6 else b"")


def _slowdown(here: Lab, program: str, rounds: int) -> str:
    """The task times itself. Watched and unwatched runs alternate, as the machine's speed drifts."""
    (here.folder / "task.py").write_text(program)

    def seconds(option: str) -> float:
        run = f"scavenge run --local --redo {option} --input data -- {sys.executable} task.py"
        return float(here.run(f"{run} >&2; scavenge logs --stdout task"))

    pairs = [(seconds("--no-trace"), seconds("")) for _ in range(rounds)]
    plain = statistics.median(it[0] for it in pairs)
    ratio = statistics.median(watched / bare for bare, watched in pairs)
    return f"{plain:.3f} s unwatched, and {ratio - 1:+.1%} watched"


def watching() -> Iterator[str]:
    """a task's own time with and without its receipt, as the median of 21 pairs"""
    with lab() as here:
        yield f"import torch: {_slowdown(here, IMPORTER, 21)}"
    for count in 10_000, 100_000:
        with lab() as here:
            _make_files(here, count)
            yield f"reading {count:,} files: {_slowdown(here, READER, 21)}"


def _store_bytes(here: Lab) -> int:
    """The size of the store when it holds each record once. `remove` writes it anew."""
    here.run("scavenge submit --name other -- true; scavenge remove other; scavenge stop")
    return int(here.run("du -sB1 pool/private/store.* | cut -f1"))


def checking() -> Iterator[str]:
    """asking again for finished tasks that each read their own file, and 20 that all share"""
    for count in 900, 10_000, 100_000:
        with lab() as here:
            here.run(f"mkdir data; seq {count} | (cd data; split -l1 -d -a6)")
            here.run("for n in {1..20}; do echo $n >shared$n.txt; done")
            shared = " ".join(f"shared{n}.txt" for n in range(1, 21))
            work = f"--glob 'data/*' --shell -- 'cat {shared} {{}} >/dev/null'"
            here.run(f"scavenge run --slots 4 {work}")
            seconds = statistics.median(here.seconds(f"scavenge submit {work}") for _ in range(3))
            size = _store_bytes(here)
        # These tasks have the same inputs, and no file of their own.
        with lab() as here:
            here.run(f"seq -f data/x%06.0f {count} >list")
            here.run("scavenge run --slots 4 --list list --no-placeholders -- true")
            size = (size - _store_bytes(here)) // count
        yield f"{count:,}: {seconds:.2f} s; each receipt takes {size} bytes of the store"


def many_files() -> Iterator[str]:
    """one task that reads a whole dataset"""
    for count in 100_000, 1_000_000:
        with lab() as here:
            _make_files(here, count)
            (here.folder / "task.py").write_text(READER)
            work = f"--input data -- {sys.executable} task.py"
            here.run(f"scavenge submit {work}")
            here.start("scavenge worker --slots 1")
            whole = here.seconds("scavenge wait")
            own = float(here.run("scavenge logs --stdout task"))
            keepers = here.run(f"cat /proc/{here.started[0].pid}/task/*/children").split()
            memory = max(megabytes(int(it), "VmHWM") for it in keepers)
            check = here.seconds(f"scavenge submit {work}")
            size = _store_bytes(here) / 1e3
        yield (
            f"{count:,}: the task takes {own:.1f} s, and its receipt {whole - own:.1f} s more; "
            f"{memory:.0f} MB in the keeper, {size:.0f} KB of store, and {check:.1f} s to check"
        )
