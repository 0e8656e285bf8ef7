"""Many tasks, many workers, and a worker with nothing to do."""

import json
import os
import signal
import statistics
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from lab import Lab, cpu_seconds, lab, megabytes, until

WORKERS = 2000


def _kill_coordinator(here: Lab) -> None:
    pid = here.coordinator()
    os.kill(pid, signal.SIGKILL)
    until(lambda: "pool" not in here.run(f"cat /proc/{pid}/cmdline 2>/dev/null || true"))


def _family(pid: int) -> list[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *chain(*(_family(int(child)) for child in children))]


def million_tasks() -> Iterator[str]:
    """waiting tasks of 30 bytes"""
    for count in (100_000, 1_000_000, 10_000_000):
        with lab() as here:
            here.run(f"seq -f /data/scans/run-%011.0f.h5 {count} >list")
            started = time.monotonic()
            own = here.peak_of("scavenge", "submit", "--list", "list", "--", "true")
            submit = time.monotonic() - started
            status = statistics.median(here.seconds("scavenge status") for _ in range(5))
            now, peak = (megabytes(here.coordinator(), field) for field in ("VmRSS", "VmHWM"))
            _kill_coordinator(here)
            restart = here.seconds("scavenge resume")
            after = megabytes(here.coordinator(), "VmRSS")
            assert here.status()["tasks"]["waiting"] == count
        yield (
            f"{count:,}: submit {submit:.2f} s, restart {restart:.2f} s, status {status * 1e3:.0f} ms; "
            f"{now:.0f} MB ({peak:.0f} MB at the peak), {after:.0f} MB after the restart, "
            f"and {own:.0f} MB in the command"
        )


def many_workers() -> Iterator[str]:
    """2,000 worker processes with a task each"""
    with lab() as here:
        # Each is warned before it stops, for which its keeper has to find all of its processes.
        here.run(f"scavenge submit --range 1-{WORKERS} --checkpoint --no-placeholders -- sleep 900")
        for number in range(WORKERS):
            (here.folder / f"tmp{number}").mkdir()
            here.start(f"env TMPDIR=$PWD/tmp{number} scavenge worker --slots 1 --time 15m")
        until(lambda: here.status()["tasks"]["running"] == WORKERS, pause=1)
        # Longer than a lease and its margin, so that a false eviction would show.
        before, span = cpu_seconds(here.coordinator()), 80
        time.sleep(span)
        load = (cpu_seconds(here.coordinator()) - before) / span
        memory = megabytes(here.coordinator(), "VmRSS")
        _kill_coordinator(here)
        back = here.seconds("scavenge resume")
        back += until(lambda: here.status()["workers"] == WORKERS, pause=0.5)
        tasks = json.loads(here.run("scavenge tasks --json"))
        stop = here.seconds("scavenge stop")
        stop += until(lambda: all(worker.poll() is not None for worker in here.started))
    evictions = sum(task["evictions"] for task in tasks)
    yield f"{load:.1%} of a core and {memory:.0f} MB; all back in {back:.1f} s; {evictions} evictions"
    yield f"all have stopped {stop:.1f} s after `scavenge stop` began"


def idle_worker() -> Iterator[str]:
    """a worker and its keeper for 20 s after a task"""
    with lab() as here:
        here.run("scavenge submit -- true")
        here.start("scavenge worker --slots 1")
        here.run("scavenge wait")
        pids = _family(here.started[0].pid)
        # Its helper threads end after ten idle seconds, and take their CPU time with them.
        time.sleep(12)
        before = sum(map(cpu_seconds, pids))
        time.sleep(20)
        load = (sum(map(cpu_seconds, pids)) - before) / 20
        resident, own = (sum(megabytes(pid, field) for pid in pids) for field in ("VmRSS", "Pss"))
    yield f"{own:.1f} MB proportional, {resident:.1f} MB resident with shared pages twice; {load:.4%} of a core"
