"""python bench [NAME...]: builds Scavenge, runs these benchmarks or all, and prints their figures."""

import subprocess
import sys

from lab import ROOT
from warm import warm_against_cold

BENCHMARKS = {"warm": warm_against_cold}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := [name for name in names if name not in BENCHMARKS]:
    sys.exit(f"there is no benchmark {unknown[0]}; there are: {', '.join(BENCHMARKS)}")
subprocess.run(["cargo", "build", "--quiet", "--release", "--locked"], cwd=ROOT, check=True)
for name in names:
    print(f"{name}: {BENCHMARKS[name].__doc__}\n  {BENCHMARKS[name]()}", flush=True)
