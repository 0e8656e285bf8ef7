"""A scratch folder with a pool in it, and ways to measure what runs there."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[subprocess.Popen[bytes]] = []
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

    def peak_of(self, *words: str) -> float:
        """Run a command, and return the most megabytes that it held."""
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            words, cwd=self.folder, env=self.variables, stdout=quiet, stderr=quiet
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1e3

    def start(self, line: str) -> None:
        """Run a single command in the background, until the lab is left."""
        words, quiet = ["bash", "-c", f"exec {line}"], subprocess.DEVNULL
        self.started.append(
            subprocess.Popen(words, cwd=self.folder, env=self.variables, stdout=quiet, stderr=quiet)
        )

    def read(self, name: str) -> str:
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def coordinator(self) -> int:
        return int(json.loads(self.read("pool/coordinator.json"))["pid"])

    def status(self) -> Any:
        return json.loads(self.run("scavenge status --json"))


@contextmanager
def lab(under: str | None = None) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="bench", dir=under) as folder:
        made = Lab(Path(folder))
        try:
            yield made
        finally:
            made.run("[[ ! -e pool ]] || scavenge stop")
            for process in made.started:
                process.terminate()
            for process in made.started:
                process.wait()


def until(condition: Callable[[], object], pause: float = 0.01) -> float:
    """Return how many seconds it took."""
    started = time.monotonic()
    while not condition():
        if time.monotonic() - started > 900:
            raise TimeoutError("gave up waiting")
        time.sleep(pause)
    return time.monotonic() - started


def megabytes(pid: int, field: str) -> float:
    """As in VmRSS, VmHWM or Pss."""
    lines = "".join(Path(f"/proc/{pid}/{file}").read_text() for file in ("status", "smaps_rollup"))
    return next(int(it.split()[1]) for it in lines.splitlines() if it.startswith(f"{field}:")) / 1e3


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def lacks_slurm() -> bool:
    return os.geteuid() != 0 or not shutil.which("slurmctld")


@contextmanager
def cluster(here: Lab, settings: str) -> Iterator[None]:
    """The test cluster, started with the variables that `settings` assigns."""
    here.variables["SLURM_CONF"] = f"{here.folder}/slurm/slurm.conf"
    here.run(f"{settings} {ROOT}/tests/slurm/cluster up slurm")
    try:
        yield
    finally:
        here.run(f"[[ ! -e pool ]] || scavenge stop; {ROOT}/tests/slurm/cluster down slurm")
