"""A scratch folder with a pool in it, and a stopwatch."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.variables = {
            **os.environ,
            "PATH": f"{ROOT}/target/release:{os.environ['PATH']}",
            "PYTHONPATH": f"{ROOT}/python",
            "SCAVENGE_POOL": f"{folder}/pool",
            "SCAVENGE_LISTEN": "127.0.0.1:0",
            "CUDA_VISIBLE_DEVICES": "",
        }

    def run(self, line: str) -> str:
        """Run a line of bash, and return its standard output."""
        ended = subprocess.run(
            ["bash", "-ec", line],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1800,
            check=False,
        )
        if ended.returncode != 0:
            raise RuntimeError(f"`{line}` exited with {ended.returncode}:\n{ended.stderr[-2000:]}")
        return ended.stdout

    def seconds(self, line: str) -> float:
        started = time.monotonic()
        self.run(line)
        return time.monotonic() - started

    def status(self) -> Any:
        return json.loads(self.run("scavenge status --json"))


@contextmanager
def lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        made = Lab(Path(folder))
        try:
            yield made
        finally:
            made.run("[[ ! -e pool ]] || scavenge stop")
