"""What waiting work costs the coordinator, and whether that grows faster than the work."""

import time
from collections.abc import Iterator

from lab import Lab, cpu_seconds, lab

IDLE_SECONDS = 20


def _cpu(here: Lab, line: str) -> float:
    before = cpu_seconds(here.coordinator())
    here.run(line)
    return cpu_seconds(here.coordinator()) - before


def _idle(here: Lab) -> str:
    # The first seconds go to storing what was submitted.
    time.sleep(3)
    return f"idle at {_cpu(here, f'sleep {IDLE_SECONDS}') / IDLE_SECONDS:.2%} of a core"


def stranded() -> Iterator[str]:
    """a step with --notify, all of whose tasks wait behind cancelled ones"""
    for count in 9_000, 90_000:
        with lab() as here:
            here.run(f"""scavenge submit --name a --range 1-{count} -- true
                scavenge submit --name b --after-each a --notify true -- true
                scavenge cancel a""")
            lines = "tasks b", "report --to -", "status"
            times = (f"{it.split()[0]} {here.seconds(f'scavenge {it}'):.2f} s" for it in lines)
            yield f"{count:,}: {', '.join(times)}; {_idle(here)}"


def chain() -> Iterator[str]:
    """batches with --notify, each --after the one before"""
    for count in 300, 3000:
        with lab() as here:
            here.run(f"""scavenge submit --name b0 -- true
                for n in $(seq {count}); do
                    scavenge submit --name b$n --after b$((n - 1)) --notify true -- true
                done""")
            used = cpu_seconds(here.coordinator()) / count * 1e3
            yield (
                f"{count:,}: {used:.1f} ms of CPU to add each, "
                f"status {here.seconds('scavenge status'):.2f} s; {_idle(here)}"
            )


def rows() -> Iterator[str]:
    """the coordinator's CPU for each no-op task, when every row has a --timeout of its own"""
    for count in 1_000, 10_000:
        used = []
        for timeout in "1h", "{t}":
            with lab() as here:
                cells = (f"{number},{100 + number}s\n" for number in range(count))
                (here.folder / "rows.csv").write_text("n,t\n" + "".join(cells))
                here.run(f"scavenge run --slots 2 --table rows.csv --timeout {timeout} -- true")
                used.append(cpu_seconds(here.coordinator()) / count * 1e6)
        yield f"{count:,}: {used[1]:.0f} µs, and {used[0]:.0f} µs with one for all"


def refusals() -> Iterator[str]:
    """refusing a grid and a REPEAT that would expand past the limits"""
    for count in 1_000_000, 10_000_000:
        with lab() as here:
            (here.folder / "lines").write_text(f"#DISBATCH REPEAT {count} echo {'x' * 30000}")
            grid = f"--grid a={'x' * 30000} --grid b=1-{count} -- true"
            times = [
                here.seconds(f"scavenge submit {it} && exit 1; (($? == 2))")
                for it in (grid, "--commands lines")
            ]
        yield f"{count:,}: the grid in {times[0]:.3f} s, and the REPEAT in {times[1]:.3f} s"
