"""python bench [NAME...]: builds Scavenge as an install does, runs these benchmarks or all, and prints their figures.

A peer that is not installed is left out, with a word. The storms, `array` and `nfs` need root.
"""

import subprocess
import sys

import arrays
import cost
import needs
import nfs
import rates
import receipts
import saves
import scale
import storm
import study
import waiting
from lab import ROOT
from warm import warm_against_cold

BENCHMARKS = {
    "commands": rates.commands,
    "functions": rates.functions,
    "gap": rates.gap,
    "files": rates.file_operations,
    "nfs": nfs.calls,
    "watching": receipts.watching,
    "checking": receipts.checking,
    "dataset": receipts.many_files,
    "warm": warm_against_cold,
    "million": scale.million_tasks,
    "add": cost.one_more_input,
    "chain": cost.chained_status,
    "bulk": cost.bulk_changes,
    "needs": needs.classes_and_links,
    "stranded": waiting.stranded,
    "notices": waiting.chain,
    "rows": waiting.rows,
    "refusals": waiting.refusals,
    "workers": scale.many_workers,
    "idle": scale.idle_worker,
    "eviction": storm.eviction,
    "saves": saves.cost,
    "long": saves.against_an_array,
    "study": study.hour_long_tasks,
    "plot": study.gain_by_length,
    "array": arrays.against_sbatch,
    "storm": storm.with_quick_slurm,
    "storm-defaults": storm.with_default_slurm,
    "storm-no-grace": storm.with_no_grace,
}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := [name for name in names if name not in BENCHMARKS]:
    sys.exit(f"there is no benchmark {unknown[0]}; there are: {', '.join(BENCHMARKS)}")
subprocess.run(["cargo", "build", "--quiet", "--release", "--locked"], cwd=ROOT, check=True)
for name in names:
    print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
    for line in BENCHMARKS[name]():
        print(f"  {line}", flush=True)
