"""fold.py FOLD OUTPUT: fits a line to nine tenths of some points, and tests it on the rest."""

import json
import random
import statistics
import sys
from pathlib import Path

fold, noise = int(sys.argv[1]), random.Random(0)
points = [(at, 3 * at + noise.gauss(0, 0.1)) for at in range(200)]
known = [(x, y) for x, y in points if x % 10 != fold]
slope, intercept = statistics.linear_regression([x for x, _ in known], [y for _, y in known])
error = statistics.mean(abs(slope * x + intercept - y) for x, y in points if x % 10 == fold)
Path(sys.argv[2]).write_text(json.dumps({"error": error}))
