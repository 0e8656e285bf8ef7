"""What options of their own, and links between them, add to the cost of tasks."""

import random
import time
from collections.abc import Callable, Iterator

from lab import Lab, cpu_seconds, lab

ROWS = 100_000
RUN = "scavenge run --slots 4"


def _plain(here: Lab) -> int:
    here.run(f"{RUN} --table rows.csv -- true")
    return ROWS


def _columns(here: Lab) -> int:
    here.run(f"{RUN} --table rows.csv --mem-per-task {{mem}} -- true")
    return ROWS


def _pipeline(here: Lab) -> int:
    here.run("""
        scavenge submit --name one --table rows.csv -- true
        scavenge submit --name two --after-each one -- true
        scavenge submit --name three --after-each two -- true
        scavenge worker --slots 4 --idle-exit 2s 2>/dev/null &
        scavenge wait""")
    return 3 * ROWS


def _microseconds(work: Callable[[Lab], int]) -> tuple[float, float]:
    """For each task: by the clock, and of the coordinator's CPU."""
    needs = random.Random(1).choices(range(1, 1001), k=ROWS)
    with lab() as here:
        rows = (f"{number},{need}M\n" for number, need in enumerate(needs))
        (here.folder / "rows.csv").write_text("n,mem\n" + "".join(rows))
        started = time.monotonic()
        tasks = work(here)
        took = time.monotonic() - started
        return took / tasks * 1e6, cpu_seconds(here.coordinator()) / tasks * 1e6


def classes_and_links() -> Iterator[str]:
    """100,000 rows of no-op commands on four slots, for each task"""
    kinds = {"plain": _plain, "1,000 different needs": _columns, "three steps": _pipeline}
    plain = None
    for name, work in kinds.items():
        clock, cpu = _microseconds(work)
        plain = plain or clock
        yield f"{name}: {clock:,.0f} µs ({clock / plain:.2f} of plain); coordinator {cpu:,.0f} µs"
