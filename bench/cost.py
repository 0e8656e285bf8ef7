"""Whether a command's cost follows its own work, and not the size of the pool."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from lab import Lab, lab, megabytes, until

SERVER = """
import os
replies = open(os.environ["SCAVENGE_REPLIES"], "w")
for request in open(os.environ["SCAVENGE_REQUESTS"]):
    print('{"ok": true, "result": {"loss": 0.25}}', file=replies, flush=True)
"""


def _milliseconds(here: Lab, lines: list[str]) -> str:
    return f"{statistics.median(map(here.seconds, lines)) * 1e3:.1f} ms"


def one_more_input() -> Iterator[str]:
    """adding one input to a batch, the median of 21"""
    for count in (10, 100_000, 1_000_000):
        with lab() as here:
            here.run(f"seq -f scans/%07.0f.h5 {count} | scavenge submit --list - -- true")
            lines = [f"scavenge submit --input new{number} -- true" for number in range(21)]
            yield f"{count:,} inputs: {_milliseconds(here, lines)}"


def chained_status() -> Iterator[str]:
    """status with batches that are each --after the two before, the median of 21"""
    for count in (8, 28, 280):
        with lab() as here:
            for number in range(count):
                after = " ".join(f"--after b{it}" for it in range(max(number - 2, 0), number))
                here.run(f"scavenge submit --name b{number} {after} -- true")
            yield f"{count} batches: {_milliseconds(here, ['scavenge status'] * 21)}"


def _strain(here: Lab, line: str) -> str:
    """What a command costs a coordinator that has just started, until it is at rest again."""
    here.run("scavenge resume")
    pid = here.coordinator()
    usual = megabytes(pid, "VmRSS")
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    started = time.monotonic()
    here.start(f"bash -c '{line}; touch answered'")
    waits = []
    while not (here.folder / "answered").exists():
        waits.append(here.seconds("scavenge pilots list"))
    took = time.monotonic() - started
    # A stopped coordinator leaves once it has nothing left to delete.
    here.start("scavenge stop")
    peak = megabytes(pid, "VmHWM")
    try:
        while True:
            peak = megabytes(pid, "VmHWM")
            time.sleep(0.01)
    except (OSError, StopIteration):
        until(lambda: here.started[-1].poll() is not None)
    here.run("rm answered")
    return (
        f"{took:.2f} s, at rest after {time.monotonic() - started:.1f} s; {peak - usual:.0f} MB "
        f"above {usual:.0f} MB; other commands waited {max(waits, default=0) * 1e3:.0f} ms at most"
    )


def bulk_changes() -> Iterator[str]:
    """remove, redo and cancel of finished warm tasks, and their results"""
    for count in (20_000, 200_000):
        with lab() as here:
            (here.folder / "server.py").write_text(SERVER)
            here.run(
                f"scavenge run --name b --range 1-{count} --slots 4 --warm -- python3 -S server.py"
            )
            yield f"{count:,} results: {here.peak_of('scavenge', 'results'):.0f} MB in the command"
            here.run("scavenge stop; cp -a pool finished")
            yield f"{count:,} redo: {_strain(here, 'scavenge retry --redo b')}"
            yield f"{count:,} cancel: {_strain(here, 'scavenge cancel b')}"
            here.run("rm -r pool; mv finished pool")
            yield f"{count:,} remove: {_strain(here, 'scavenge remove b')}"
