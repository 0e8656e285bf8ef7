"""The blocks of the README and docs/ run, and print what the pages show."""

import csv
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import CLUSTER, ROOT, slurm_cluster
from manual import blocks

NOT_RUN = {
    "README.md#try-it": "a release build, and the Rust tests themselves",
    "docs/install.md#with-cargo": "a release build; .ci/release makes it",
    "docs/install.md#with-pip": "a release build; .ci/release makes the wheel that it would",
    "docs/install.md#a-wheel-for-a-cluster-without-rust": "a release build; .ci/release makes it",
    "docs/performance.md#performance": "benchmarks, which take minutes and need a quiet machine",
    "docs/checkpoints.md#taking-turns": "takes minutes; tests/slurm/preemption.rs runs it with --time 1",
    "docs/testing.md#the-simulator": "100,000 seeds take minutes; cargo test runs 300",
}
RUN = set()


def runs(*names):
    """Repeats a test for each of these blocks."""
    RUN.update(names)
    return pytest.mark.parametrize("name", names)


def bash(code):
    return "bash", "-euo", "pipefail", "-c", code


def steady_lines(text):
    """Without what differs from run to run."""
    text = text.replace(os.getcwd(), "/scratch/you").replace("scavenge-pool", "pool")
    text = re.sub(r"\b(\d[\d.]*(ms|s|m| MiB))+\b|\b0\.\d{4}\b|\bn\d\b|job \d+\)  \d", "#", text)
    text = re.sub(r"batch job \d+", "batch job #", text)
    return {" ".join(line.split()) for line in text.splitlines()} - {""}


def type_in(lab, name, code=0):
    block = blocks()[name]
    words = ("python", "-c", block.code) if block.code.startswith("import") else bash(block.code)
    ended = lab.run(*words, code=code)
    printed = ended.stdout + ended.stderr
    assert steady_lines(block.shown) <= steady_lines(printed), f"{name} prints:\n{printed}"
    return ended


def make_project(is_damaged=False):
    """What the pages take the reader to have. Returns the datasets."""
    scans = [f"scans/0{number}.h5" for number in range(1, 7)]
    Path("scans").mkdir()
    for size, scan in enumerate(scans, 1):
        Path(scan).write_text("x" * size)
    Path("datasets.txt").write_text("\n".join(scans))
    if is_damaged:
        Path(scans[2]).write_text("")
    script = f"""
import json, pathlib, sys
scan, output = map(pathlib.Path, sys.argv[1:])
print("reading", scan)
print(scan, file=open("{os.getcwd()}/record", "a"))
if not scan.read_text(): sys.exit("no such group: /frames")
(output / "result.json").write_text(json.dumps(dict(size=scan.stat().st_size)))
"""
    for name in "reconstruct.py", "train.py":
        Path(name).write_text(script)
    Path(".scavengeignore").write_text("scans\ntmp\nrecord\n")
    return scans


def put_on_path(monkeypatch, name, script):
    program = Path("bin", name).resolve()
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster() as conf:
        yield conf


@pytest.fixture
def login(cluster, lab, monkeypatch):
    """A lab on the test cluster's login node, which finds its pool as a newcomer's shell does."""
    monkeypatch.setenv("SLURM_CONF", str(cluster))
    monkeypatch.delenv("SCAVENGE_POOL")
    monkeypatch.setenv("HOME", str(lab.folder))
    yield lab
    subprocess.run(["scavenge", "stop"], capture_output=True, timeout=60, check=False)


def ran_on_pilots(lab):
    stories = [lab.run("scavenge", "why", "--json", task["id"]).stdout for task in lab.tasks()]
    jobs = [attempt["job"] for story in stories for attempt in json.loads(story)["history"]]
    return bool(jobs) and all(jobs)


def test_every_block_is_run_or_excused():
    assert RUN | set(NOT_RUN) <= set(blocks()) and not RUN & set(NOT_RUN)
    assert [name for name in OTHERS if not blocks()[name].shown] == []


@runs("README.md#scavenge")
def test_the_one_word_runs_an_array(login, name):
    script = (
        "#!/bin/sh\n#SBATCH -a 1-3 -p scavenger --gres gpu:1 -o %a.out\necho $SLURM_ARRAY_TASK_ID"
    )
    Path("job.sh").write_text(script)
    login.run(*bash(blocks()[name].code + "scavenge wait"))
    assert [login.lines(f"{it}.out") for it in "123"] == [["1"], ["2"], ["3"]]
    assert ran_on_pilots(login)


@runs("README.md#scavenge+")
def test_the_one_liner_reconstructs_holograms_once(login, monkeypatch, name):
    # With no OpenCL to find, no task spends seconds on building its kernels.
    monkeypatch.setenv("OCL_ICD_VENDORS", str(login.folder / "tmp/none"))
    login.run("holography", "simulate", "8")
    type_in(login, name)
    assert len(list(Path("scavenge-pool/results/holography").glob("*/phase.png"))) == 8
    assert "8 already done" in type_in(login, name).stderr
    assert ran_on_pilots(login) and [it["attempts"] for it in login.tasks()] == [1] * 8


@runs("docs/sizing.md#a-value-for-each-row")
def test_each_row_gets_its_own_values(lab, name):
    type_in(lab, name)
    rates = [lab.run("scavenge", "logs", task["id"]).stdout for task in lab.tasks()]
    assert rates == ["0.1\n", "0.01\n"]


@runs("docs/pipelines.md#several-steps-for-each-dataset")
def test_a_later_step_copies_from_the_one_before(lab, name):
    type_in(lab, name)
    assert [Path(it["output"], "name").read_text() for it in lab.tasks("fit")] == ["a\n", "b\n"]


@runs("docs/pipelines.md#programs-that-write-in-place")
def test_gzip_makes_its_files_in_place(lab, name):
    type_in(lab, name)
    assert sorted(path.name for path in Path().glob("*.gz")) == ["a.txt.gz", "b.txt.gz"]


FIRST_RUN = [
    "docs/first-run.md#1-check-the-cluster",
    "docs/first-run.md#2-read-the-commands",
    "docs/first-run.md#3-try-two-inputs",
    "docs/first-run.md#4-run-them-all",
    "docs/first-run.md#5-look",
    "docs/first-run.md#6-run-the-failed-ones-again",
    "docs/first-run.md#7-collect-the-results",
    "docs/first-run.md#8-stop",
]
RUN.update(FIRST_RUN)


def test_a_first_run_with_a_dataset_that_is_mended_on_the_way(login):
    steps = iter(FIRST_RUN)
    scans = make_project(is_damaged=True)

    checked = type_in(login, next(steps)).stdout
    assert all(it in checked for it in ["GraceTime 5s", "saw 1 GPU", "it reached the coordinator"])
    commands = type_in(login, next(steps)).stdout.splitlines()
    assert [shlex.split(line)[2] for line in commands] == scans
    assert not Path("scavenge-pool").exists() and not Path("record").exists()

    assert "reading scans/01.h5" in type_in(login, next(steps)).stdout
    assert login.lines("record") == scans[:2]
    type_in(login, next(steps), code=1)
    assert sorted(login.lines("record")) == sorted(scans + 2 * ["scans/03.h5"])

    seen = type_in(login, next(steps)).stdout
    assert "reconstruct/3" in seen and "no such group" in seen
    assert "scans/06.h5" in Path("report.html").read_text()
    Path("scans/03.h5").write_text("xxx")
    type_in(login, next(steps))
    assert login.lines("record")[8:] == ["scans/03.h5"] and ran_on_pilots(login)

    type_in(login, next(steps))
    assert [row["size"] for row in csv.DictReader(login.lines("results.csv"))] == list("123456")
    assert json.loads(Path("out/03/result.json").read_text()) == {"size": 3}
    type_in(login, next(steps))
    login.until(lambda: not login.run("squeue", "--noheader").stdout)
    login.until(lambda: not list(login.processes("coordinator")))
    assert [task["state"] for task in login.tasks()] == ["done"] * 6
    assert next(steps, None) is None


@runs("docs/gpus.md#gangs")
def test_a_gang_spans_two_pilots(login, monkeypatch, name):
    # tests/slurm/gangs.rs runs the real one.
    put_on_path(monkeypatch, "torchrun", "echo $PET_NODE_RANK/$PET_NNODES $SCAVENGE_PILOT >>record")
    Path("examples").symlink_to(ROOT / "examples")
    type_in(login, name)
    ranks, jobs = zip(*map(str.split, login.lines("record")))
    assert sorted(ranks) == ["0/2", "1/2"] and len(set(jobs)) == 2


@runs("docs/workflows.md#snakemake")
def test_snakemake_runs_its_jobs_on_pilots(login, name):
    Path("Snakefile").write_text('rule one:\n    output: "made"\n    shell: "echo yes >{output}"\n')
    type_in(login, name)
    assert login.lines("made") == ["yes"] and ran_on_pilots(login)


@runs("docs/python.md#from-a-driver")
def test_an_executor_maps_over_pilots(login, name):
    assert type_in(login, name).stdout.split() == ["10", "20", "30"]
    assert ran_on_pilots(login)


@runs("docs/python.md#with-optuna")
def test_optuna_runs_its_trials_on_pilots(login, name):
    noted = "    print(os.environ['SLURM_JOB_ID'], rate, file=open('record', 'a'), flush=True)\n"
    code = "import os\n" + blocks()[name].code.replace(
        "    return (rate", f"{noted}    return (rate"
    )
    rate, loss = map(float, login.run("python", "-c", code).stdout.split())
    jobs, rates = zip(*map(str.split, login.lines("record")))
    assert len(set(jobs)) == 20
    assert loss == (rate - 0.1) ** 2 == min((float(it) - 0.1) ** 2 for it in rates)


@runs("docs/coming-from.md#a-job-script")
def test_an_array_script_leaves_its_logs(login, name):
    assert re.fullmatch(r"Submitted batch job \d+\n36\n", type_in(login, name).stdout)
    assert ran_on_pilots(login)


@runs("docs/coming-from.md#submitit")
def test_submitit_maps_over_pilots(login, submitit_plugin, name):
    assert login.run("python", "-c", blocks()[name].code).stdout == "[32, 9]\n"
    assert ran_on_pilots(login)


@runs("docs/coming-from.md#hydra")
def test_hydra_sweeps_over_pilots(login, submitit_plugin, name):
    Path("app.yaml").write_text("lr: 1")
    Path("app.py").write_text(
        "import hydra\n@hydra.main('.', 'app', None)\ndef main(config): print(config.lr)\nmain()"
    )
    type_in(login, name)
    overrides = sorted(Path("multirun").glob("*/*/*/.hydra/overrides.yaml"))
    assert [it.read_text() for it in overrides] == ["- lr=0.1\n", "- lr=0.01\n"]
    assert ran_on_pilots(login)


@runs("docs/inputs.md#a-file-of-commands")
def test_each_line_is_a_task(lab, name):
    type_in(lab, name)
    assert lab.lines("a.txt") == ["one"]
    assert lab.run("scavenge", "logs", lab.tasks()[1]["id"]).stdout == "/tmp\n"


@runs("docs/inputs.md#grids")
def test_a_grid_has_every_combination(lab, name):
    type_in(lab, name)
    said = [lab.run("scavenge", "logs", task["id"]).stdout for task in lab.tasks()]
    assert said == [f"{lr} {seed}\n" for lr in ("0.1", "1e-3") for seed in (1, 2, 3)]


@runs("docs/python.md#in-a-task")
def test_the_first_script_needs_no_option(lab, name):
    Path("count.py").write_text(blocks()[name].code)
    lab.run(*bash("scavenge run --local --input abc -- python count.py"))
    assert [task["result"] for task in lab.tasks()] == [{"letters": 3}]


@runs("docs/python.md#saving-and-resuming")
def test_one_script_runs_cold_and_warm(lab, name):
    Path("count.py").write_text(blocks()[name].code)
    for options in "--name cold", "--name warm --warm":
        run = f"scavenge run --local --input a --checkpoint {options} -- python count.py"
        lab.run(*run.split())
    assert [task["result"] for task in lab.tasks()] == [{"input": "a", "state": 1000}] * 2


@runs("docs/install.md#completions-and-man-pages")
def test_completions_and_man_pages_land_in_the_home(lab, monkeypatch, name):
    monkeypatch.setenv("HOME", str(lab.folder))
    type_in(lab, name)
    lab.run(*bash(". .local/share/bash-completion/completions/scavenge; complete -p scavenge"))
    assert "pilots" in Path(".local/share/man/man1/scavenge-run.1").read_text()


@runs("docs/testing.md#the-test-cluster")
def test_the_test_cluster_comes_up_takes_a_job_and_goes(lab, name):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path("tests").symlink_to(ROOT / "tests")
        try:
            said = lab.run(*bash(blocks()[name].code.replace("/tmp/c", folder))).stdout
            assert "Submitted batch job" in said and not Path(folder, "run/munge.sock").exists()
        finally:
            subprocess.run([CLUSTER, "down", folder], check=False)


#: The signals for its workers, and whether its result is right after so many steps. A framework
#: takes seconds to start, so those are evicted once.
RECIPES = {
    "docs/checkpoints.md#plain-python": (
        [signal.SIGTERM, signal.SIGKILL],
        lambda result, steps: abs(result["pi"] - math.pi) < 0.02,
    ),
    # To predict nothing but the mean would lose 3.4.
    "docs/checkpoints.md#pytorch": ([signal.SIGKILL], lambda result, steps: result["loss"] < 1.5),
    "docs/checkpoints.md#lightning": ([signal.SIGKILL], lambda result, steps: result["loss"] < 1.5),
    # To guess would lose 3.5.
    "docs/checkpoints.md#hugging-face": (
        [signal.SIGKILL],
        lambda result, steps: result["loss"] < 1.5,
    ),
    "docs/checkpoints.md#keras": ([signal.SIGTERM], lambda result, steps: result["loss"] < 1.5),
    "docs/checkpoints.md#matlab": (
        [signal.SIGTERM, signal.SIGKILL],
        lambda result, n: math.isclose(result["peak"], math.comb(2 * n, n) / 4**n),
    ),
}
NEVER = 10**9


@runs(*RECIPES)
def test_a_recipe_resumes_after_evictions_and_ends_as_an_unbroken_run_does(lab, monkeypatch, name):
    command, (signals, is_right) = blocks()[name].code, RECIPES[name]
    program = command.partition(" -- ")[2].split()[0]
    (script,) = re.findall(r"examples/\S+", command)
    batch = Path(script).stem
    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("KERAS_HOME", str(lab.folder))
    # Each attempt waits for its settings, so that one which is to be evicted cannot finish first.
    # They are in TMPDIR, where a change is no change to the task's data.
    wrapper = "until [ -e tmp/settings ]; do sleep 0.02; done\n. tmp/settings\n"
    put_on_path(monkeypatch, program, f'{wrapper}exec {shutil.which(program)} "$@"')
    run = lab.start(*bash(f"exec {command}"))

    def allow(steps, save_seconds):
        Path("draft").write_text(f"export STEPS={steps} SAVE_SECONDS={save_seconds}")
        Path("draft").rename("tmp/settings")

    def said(words):
        logs = sorted(Path("pool/logs", batch).glob("1.*"))
        text = "".join(log.read_text() for log in logs)
        return [int(step) for step in re.findall(rf"{words} step (\d+)\n", text)]

    def evict(number):
        """The step last saved. A script that is warned saves only for that reason."""
        is_warned = number == signal.SIGTERM
        sign = "starts after" if is_warned else "saved"
        before = len(said(sign))
        allow(NEVER, NEVER if is_warned else 0)
        lab.until(lambda: len(said(sign)) > before or run.poll() is not None)
        Path("tmp/settings").unlink()
        (worker,), attempt = lab.processes("worker"), set(lab.processes(script)) - {run.pid}
        os.kill(worker, number)
        lab.until(lambda: not attempt & set(lab.processes(script)))
        return said("saved")[-1]

    saves = [evict(number) for number in signals]
    steps = saves[-1] + 30
    allow(steps, NEVER)
    lab.run(*bash(command.replace("scavenge run", "scavenge run --name unbroken")))
    assert run.wait(timeout=240) == 0

    fresh, *restarts = said("starts after")
    # A kill can come between a save and the line that tells of it.
    assert fresh == 0 and all(
        at - saved in (0, 1) for at, saved in zip(restarts, saves, strict=True)
    )
    resumed, unbroken = lab.tasks(batch) + lab.tasks("unbroken")
    assert (resumed["evictions"], resumed["failures"], unbroken["attempts"]) == (len(signals), 0, 1)
    assert resumed["result"] == unbroken["result"] and is_right(resumed["result"], steps)
    assert not Path("octave-workspace").exists()


#: The blocks that have no test of their own. What they print is shown after each.
OTHERS = [name for name in blocks() if name not in RUN and name not in NOT_RUN]


@pytest.mark.parametrize("page", sorted({name.partition("#")[0] for name in OTHERS}))
def test_a_page_prints_what_it_shows(login, page):
    is_the_morning_after = page == "docs/looking.md"
    make_project(is_damaged=is_the_morning_after)
    if is_the_morning_after:
        login.run(*bash(blocks()["docs/first-run.md#4-run-them-all"].code), code=1)
    for name in (name for name in OTHERS if name.startswith(f"{page}#")):
        type_in(login, name, code=2 if blocks()[name].shown.startswith("error:") else 0)
