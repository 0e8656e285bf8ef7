"""A program that takes 2 s to start and 10 ms to work, cold and warm."""

import sys
from collections.abc import Iterator

from lab import lab

PROGRAM = """
import time, scavenge
print(file=open("starts", "a"))
time.sleep(2)
for task in scavenge.tasks():
    time.sleep(0.01)
"""


def warm_against_cold() -> Iterator[str]:
    """200 tasks on four seats, cold and warm"""
    seconds, starts = {}, {}
    for mode in ("", "--warm"):
        with lab() as here:
            (here.folder / "slow.py").write_text(PROGRAM)
            line = f"scavenge run --range 1-200 --slots 4 {mode} -- {sys.executable} slow.py"
            seconds[mode] = here.seconds(line)
            starts[mode] = len((here.folder / "starts").read_text())
    yield (
        f"cold {seconds['']:.1f} s and {starts['']} starts, "
        f"warm {seconds['--warm']:.2f} s and {starts['--warm']} starts: "
        f"{seconds[''] / seconds['--warm']:.1f} times the rate"
    )
