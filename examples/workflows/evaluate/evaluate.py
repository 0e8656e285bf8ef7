"""evaluate.py WEIGHTS EPOCH"""

import json
import sys
from pathlib import Path

import scavenge

for task in scavenge.tasks():
    state = json.loads(Path(sys.argv[1]).read_text())
    task.result = {"epoch": state["epoch"], "loss": (state["weight"] - 3) ** 2}
