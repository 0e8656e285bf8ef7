import json
import os
import pwd
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import tomllib

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "tests/slurm/cluster"


@contextmanager
def slurm_cluster(**settings):
    """Gives the path of its slurm.conf."""
    # Slurm's sockets need a shorter path than pytest gives.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        subprocess.run([CLUSTER, "up", folder], env={**os.environ, **settings}, check=True)
        try:
            yield Path(folder, "slurm.conf")
        finally:
            subprocess.run([CLUSTER, "down", folder], check=True)


class Lab:
    """A folder in which a test types commands, and that ends all that they started."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        #: Options of `subprocess` that say who types.
        self.user = {}

    def start(self, *words, **options):
        self.started.append(subprocess.Popen(words, **self.user, **options))
        return self.started[-1]

    def run(self, *words, code=0):
        ended = subprocess.run(
            words, capture_output=True, text=True, timeout=240, check=False, **self.user
        )
        assert ended.returncode == code, ended.stdout + ended.stderr
        return ended

    def tasks(self, *selection):
        return json.loads(self.run("scavenge", "tasks", "--json", *selection).stdout)

    def lines(self, name):
        return Path(name).read_text().splitlines() if Path(name).exists() else []

    def until(self, condition):
        end = time.monotonic() + float(os.environ.get("TEST_PATIENCE", "120"))
        while not condition():
            assert time.monotonic() < end, "gave up waiting"
            time.sleep(0.02)

    def processes(self, *words):
        """The lab's live processes whose arguments include these."""
        mark = f"SCAVENGE_TEST_LAB={self.folder}".encode()
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                is_ours = mark in (folder / "environ").read_bytes().split(b"\0")
                arguments = (folder / "cmdline").read_bytes().split(b"\0")
            except OSError:
                continue
            if is_ours and all(word.encode() in arguments for word in words):
                yield int(folder.name)

    def kill(self, *words):
        pids = list(self.processes(*words))
        for pid in pids:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        return len(pids)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    variables = {
        "PATH": f"{ROOT}/target/debug:{ROOT}/target/tools/bin:{os.environ['PATH']}",
        "PYTHONPATH": ":".join([str(ROOT / "python"), *filter(None, [os.getenv("PYTHONPATH")])]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "TMPDIR": tmp_path / "tmp",
        "SCAVENGE_POOL": tmp_path / "pool",
        "SCAVENGE_LISTEN": "127.0.0.1:0",
        "SCAVENGE_TEST_LAB": tmp_path,
        "CUDA_VISIBLE_DEVICES": "",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    lab = Lab(tmp_path)
    yield lab
    for process in lab.started:
        process.kill()
        process.wait()
    subprocess.run(["scavenge", "stop"], capture_output=True, timeout=60, check=False, **lab.user)
    lab.until(lambda: lab.kill() == 0)


@pytest.fixture
def tmp_path():
    """Only root can enter pytest's own."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def researcher(cluster, lab, monkeypatch):
    """A lab on the test cluster, whose user is not root."""
    monkeypatch.setenv("SLURM_CONF", str(cluster))
    monkeypatch.setenv("HOME", str(lab.folder))
    nobody = pwd.getpwnam("nobody")
    for folder in lab.folder, lab.folder / "tmp":
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    lab.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return lab


def take_the_node(lab, partition="scavenger"):
    """An owner takes that of the partition's first running job, for a moment."""
    node = lab.run("squeue", "-h", "-t", "R", "-p", partition, "-o", "%N").stdout.split()[0]
    lab.run(*f"sbatch -p owner -w {node} --gres=gpu:2 -o /dev/null --wrap true".split())


@pytest.fixture
def submitit_plugin(lab, monkeypatch):
    """The entry points that pip would install."""
    project = tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]
    about = Path("site/scavenge-0.dist-info")
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Name: scavenge\nVersion: 0\n")
    points = [f"{name} = {it}\n" for name, it in project["entry-points"]["submitit"].items()]
    (about / "entry_points.txt").write_text("[submitit]\n" + "".join(points))
    monkeypatch.setenv("PYTHONPATH", str(about.parent.resolve()), prepend=":")
