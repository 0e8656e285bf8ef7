"""Short tasks on four slots, beside the peers. Times run from the first command to the last result."""

import importlib.util
import shutil
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from lab import ROOT, Lab, lab, until

COMMANDS, FUNCTIONS = 5_000, 20_000
NOTHING = shutil.which("true")
#: Each returns the seconds that the work took. None stands for a peer that is not installed.
Runners = dict[str, Callable[[Lab], float] | None]


def _line(line: str) -> Callable[[Lab], float]:
    return lambda here: here.seconds(line)


def _hyperqueue(count: int, here: Lab) -> float:
    """Its server and worker are up before the clock starts."""
    here.variables["HQ_SERVER_DIR"] = f"{here.folder}/hq"
    here.start("hq server start --host 127.0.0.1 --journal journal")
    until(lambda: here.run("hq server info || true"))
    here.start("hq worker start --cpus 4 --hostname 127.0.0.1")
    here.run("hq worker wait 1")
    return here.seconds(f"hq submit --wait --array 1-{count} --stdout none --stderr none {NOTHING}")


def _compare(count: int, ours: Callable[[Lab], float], peers: Runners) -> Iterator[str]:
    """Medians of three. Each round runs them all, so that a drift in speed touches all alike."""
    times: dict[str, list[float]] = {}
    for _ in range(3):
        for name, measure in {"Scavenge": ours, **peers}.items():
            if measure is not None:
                with lab() as here:
                    times.setdefault(name, []).append(measure(here))
    rates = {name: count / statistics.median(taken) for name, taken in times.items()}
    for name in "Scavenge", *peers:
        if name not in rates:
            yield f"{name} is not installed"
            continue
        line = f"{name}: {rates[name]:,.0f} a second"
        line += f" ({count / max(times[name]):,.0f} to {count / min(times[name]):,.0f})"
        if name in peers:
            line += f"; Scavenge has {rates['Scavenge'] / rates[name]:.2f} times that"
        yield line


def commands() -> Iterator[str]:
    """no-op commands"""
    for count in COMMANDS, 10 * COMMANDS:
        run = _line(f"scavenge run --range 1-{count} --slots 4 --no-placeholders -- {NOTHING}")
        peers: Runners = {
            "xargs -P4": _line(f"seq {count} | xargs -P4 -I@ {NOTHING}"),
            "HyperQueue": partial(_hyperqueue, count) if shutil.which("hq") else None,
        }
        yield from (f"{count:,}: {line}" for line in _compare(count, run, peers))


def _python_peer(name: str, count: int, here: Lab) -> float:
    """Its workers are up before the clock starts. It makes fewer calls, and its time is scaled."""
    printed = here.run(f"{sys.executable} {ROOT}/bench/peers.py {name} {COMMANDS}")
    return float(printed) * count / COMMANDS


def functions() -> Iterator[str]:
    """no-op Python tasks, warm"""
    program = "import scavenge\nfor task in scavenge.tasks(): pass"
    for count in FUNCTIONS, 10 * FUNCTIONS:
        run = f"scavenge run --range 1-{count} --slots 4 --warm -- {sys.executable} -c '{program}'"
        peers: Runners = {
            name: partial(_python_peer, name, count)
            if importlib.util.find_spec(name.lower())
            else None
            for name in ("Parsl", "Dask")
        }
        yield from (f"{count:,}: {line}" for line in _compare(count, _line(run), peers))


def gap() -> Iterator[str]:
    """from the end of one 100 ms task to the start of the next in its seat"""
    with lab() as here:
        here.run(f"cc -O2 {ROOT}/bench/stamp.c -o stamp")
        here.run("scavenge run --range 1-400 --devices a,b,c,d -- ./stamp")
        seats = [[line.split() for line in here.read(seat).splitlines()] for seat in "abcd"]
    gaps = [float(later[0]) - float(last[1]) for seat in seats for last, later in pairwise(seat)]
    yield f"median {statistics.median(gaps):.2f} ms, 95% within {statistics.quantiles(gaps, n=20)[-1]:.2f} ms"


def file_operations() -> Iterator[str]:
    """calls on the pool's files for each of 5,000 silent tasks, and the rate with 2 ms added to each"""
    for delay in (0, 2000):
        with lab() as here:
            here.run(f"cc -O2 -shared -fPIC {ROOT}/bench/slow_files.c -o slow.so -ldl")
            preload = f"LD_PRELOAD=$PWD/slow.so SLOW_MICROSECONDS={delay} SLOW_LOG=$PWD/calls"
            run = f"scavenge run --range 1-{COMMANDS} --slots 4 --env LD_PRELOAD= -- {NOTHING}"
            seconds = here.seconds(f"{preload} {run}")
            calls = Counter(here.read("calls").split())
        each = ", ".join(f"{name} {count / COMMANDS:.2f}" for name, count in calls.most_common(6))
        total = calls.total() / COMMANDS
        yield f"+{delay / 1000:.0f} ms: {COMMANDS / seconds:,.0f} a second; {total:.2f} calls a task ({each})"
