"""steps.py STEP SOURCE OUT: one step for one dataset, which is lines of `x,y`."""

import json
import statistics
import sys
import time
from pathlib import Path

BAD_INPUT = 65


def clean(source: Path, out: Path) -> None:
    try:
        rows = [line.split(",") for line in source.read_text().split()]
        points = [(float(x), float(y)) for x, y in rows]
    except ValueError as error:
        print(f"{source} is corrupt: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    (out / "points.json").write_text(json.dumps(points))


def fit(previous: Path, out: Path) -> None:
    points = json.loads((previous / "points.json").read_text())
    print("fitting", flush=True)
    time.sleep(8)  # The GPU's work would be here.
    slope, intercept = statistics.linear_regression(*zip(*points, strict=True))
    errors = [y - slope * x - intercept for x, y in points]
    (out / "model.json").write_text(json.dumps({"slope": slope, "errors": errors}))


def grade(previous: Path, out: Path) -> None:
    model = json.loads((previous / "model.json").read_text())
    result = {"slope": model["slope"], "worst_error": max(map(abs, model["errors"]))}
    (out / "result.json").write_text(json.dumps(result))


step, source, out = sys.argv[1:]
{"clean": clean, "fit": fit, "grade": grade}[step](Path(source), Path(out))
