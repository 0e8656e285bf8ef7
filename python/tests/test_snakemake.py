import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, slurm_cluster

SNAKEMAKE = ["snakemake", "--executor=scavenge", "--jobs=20", "--scavenge-devices=a,b"]


def test_ten_folds_complete_while_workers_are_killed_and_a_deleted_output_is_made_again(lab):
    shutil.copytree(ROOT / "examples/workflows/snakemake", ".", dirs_exist_ok=True)
    Path("fold.py").rename("real_fold.py")
    # Each kill comes while a job is in the middle of writing its output.
    Path("fold.py").write_text("""
import os, runpy, sys, time
open(sys.argv[2], "w").write("half")
print(sys.argv[1], os.environ["CUDA_VISIBLE_DEVICES"], file=open("record", "a"))
while os.path.exists(f"hold.{sys.argv[1]}"):
    time.sleep(0.02)
runpy.run_path("real_fold.py")
""")
    Path("hold.2").touch()
    Path("hold.7").touch()
    snakemake = lab.start(*SNAKEMAKE, stderr=open("log", "w"))  # noqa: SIM115
    started = lambda: [line.split()[0] for line in lab.lines("record")]
    held = lambda: [fold for fold in "27" if fold in started() and Path(f"hold.{fold}").exists()]
    while list(Path().glob("hold.*")):
        lab.until(held)
        assert lab.kill("worker") == 1
        lab.until(lambda: not list(lab.processes("fold.py")))
        for fold in held():
            Path(f"hold.{fold}").unlink()
    assert snakemake.wait(timeout=240) == 0, Path("log").read_text()
    assert "Error" not in Path("log").read_text()
    summary = json.loads(Path("summary.json").read_text())
    assert summary["folds"] == 10 and summary["mean_error"] < 0.2
    assert sum(task["evictions"] for task in lab.tasks()) >= 2
    assert {line.split()[1] for line in lab.lines("record")} == {"a", "b"}

    before = started()
    Path("folds/4.json").unlink()
    lab.run(*SNAKEMAKE, "folds/4.json")
    assert started() == [*before, "4"] and "error" in Path("folds/4.json").read_text()


def test_needs_reach_the_task_a_failure_is_named_and_polls_are_single_calls(lab, monkeypatch):
    Path("bin").mkdir()
    Path("bin/scavenge").write_text(
        f'#!/bin/sh\necho "$*" >>calls\nexec {shutil.which("scavenge")} "$@"'
    )
    Path("bin/scavenge").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=":")
    Path("Snakefile").write_text("""
rule all:
    input: "wide", "broken"
rule wide:
    output: "wide"
    threads: 2
    resources: gpu=2, runtime="1h"
    shell: "echo $CUDA_VISIBLE_DEVICES {threads} >{output}"
rule broken:
    output: "broken"
    shell: "echo no such scan >&2; exit 3"
""")
    said = lab.run(*SNAKEMAKE, "--scavenge-slots=2", "--keep-going", code=1).stderr
    assert Path("wide").read_text() == "a,b 2\n"
    (broken,) = lab.tasks("--state=failed")
    assert f"scavenge logs {broken['id']}" in said and broken["attempts"] == 1
    calls = lab.lines("calls")
    assert any("--cpus=2 --gpus=2 --timeout=60m" in call for call in calls)
    assert any(call.startswith("tasks") and "wide-" in call and "broken-" in call for call in calls)


def test_ctrl_c_cancels_the_tasks(lab):
    Path("Snakefile").write_text("""
rule all:
    input: expand("{n}.out", n=range(4))
rule sit:
    output: "{n}.out"
    resources: gpu=1
    shell: "echo >>record; sleep 1000"
""")
    snakemake = lab.start(*SNAKEMAKE, stderr=subprocess.DEVNULL)
    lab.until(lambda: len(lab.lines("record")) == 2 and len(lab.tasks()) == 4)
    snakemake.send_signal(signal.SIGINT)
    assert snakemake.wait(timeout=120) != 0
    assert [task["state"] for task in lab.tasks()] == ["cancelled"] * 4
    lab.until(lambda: not list(lab.processes("1000")))


def test_a_rules_memory_keeps_jobs_apart_and_fails_none_that_asks_for_too_much(lab):
    Path("Snakefile").write_text("""
rule all:
    input: expand("{n}.large", n=range(3)), expand("{n}.plain", n=range(2))
rule large:
    output: "{n}.large"
    resources: mem_mb=lambda wildcards: 10**8 + int(wildcards.n)
    shell: "mkdir alone && sleep 1 && rmdir alone && touch {output}"
rule plain:
    output: "{n}.plain"
    shell: "touch {output}"
""")
    lab.run(*SNAKEMAKE, "--scavenge-slots=3")
    stated = sorted(task["fields"].get("mem", "") for task in lab.tasks())
    assert stated == ["", "", "100000000", "100000001", "100000002"]
    assert len({task["batch"] for task in lab.tasks()}) == 2


@pytest.fixture
def cluster():
    with slurm_cluster() as conf:
        yield conf


RULES_FOR_SLURM = """
rule all:
    input: "one", "two", "none"
SAY = "echo ${{SLURM_JOB_PARTITION-here}} ${{CUDA_VISIBLE_DEVICES-}} >{output}"
rule one:
    output: "one"
    resources: gres="gpu:1", slurm_partition="scavenger"
    shell: SAY
rule two:
    output: "two"
    resources: slurm_extra="'--gres=gpu:2 -p scavenger-cancel --mail-type=END'"
    shell: SAY
rule none:
    output: "none"
    resources: slurm_partition="scavenger-suspend"
    shell: SAY
"""


def places(lab):
    return [lab.lines(name)[0] for name in ("one", "two", "none")]


def test_rules_for_slurm_get_their_gpus_on_this_machine(lab):
    Path("Snakefile").write_text(RULES_FOR_SLURM)
    assert "--mail-type in slurm_extra has no effect" in lab.run(*SNAKEMAKE).stderr
    assert places(lab) in [[f"here {it}", "here a,b", "here"] for it in "ab"]

    Path("Snakefile").write_text(RULES_FOR_SLURM.replace("--gres=gpu:2", "--gpus-per-socket=1"))
    said = lab.run(*SNAKEMAKE, "--force", "two", code=1).stderr
    assert "cannot take rule two: gpus_per_socket cannot be followed" in said


def test_rules_for_slurm_run_in_their_partitions_unless_the_command_names_one(researcher):
    Path("Snakefile").write_text(RULES_FOR_SLURM)
    on_pilots = [*SNAKEMAKE[:3], "--scavenge-pilots=1"]
    researcher.run(*on_pilots)
    one, *others = places(researcher)
    assert one in ("scavenger 0", "scavenger 1")
    assert others == ["scavenger-cancel 0,1", "scavenger-suspend"]

    researcher.run("scavenge", "stop")
    researcher.run(*on_pilots, "--scavenge-pool=other", "--scavenge-partition=scavenger", "-F")
    researcher.run("scavenge", "stop", "--pool=other")
    assert [place.split()[0] for place in places(researcher)] == ["scavenger"] * 3


def test_a_job_whose_processes_are_saved_goes_on_after_an_eviction(lab):
    Path("Snakefile").write_text(
        'rule one:\n    output: "made"\n    shell: "echo begun >>{output}; echo $$ >>.cache/starts; '
        'until [ -e go ]; do sleep 0.05; done; echo ended >>{output}"\n'
    )
    Path(".cache").mkdir()
    snakemake = lab.start(*SNAKEMAKE[:3], "--scavenge-slots=1", "--scavenge-checkpoint=process")
    lab.until(lambda: lab.lines(".cache/starts"))
    (worker,) = lab.processes("worker")
    os.kill(worker, signal.SIGTERM)
    lab.until(lambda: lab.tasks()[0]["attempts"] == 2)
    Path("go").touch()
    assert snakemake.wait(timeout=240) == 0
    assert (lab.lines("made"), len(lab.lines(".cache/starts"))) == (["begun", "ended"], 1)
