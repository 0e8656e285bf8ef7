import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import scavenge

MODES = pytest.mark.parametrize("mode", [[], ["--warm"]], ids=["cold", "warm"])


def run(lab, script, *options, code=0):
    Path("task.py").write_text("import os, sys, time, scavenge\n" + script)
    lab.run("scavenge", "run", "--slots=1", *options, "--", "python", "task.py", code=code)
    return lab.tasks("task")


@MODES
def test_a_script_sees_its_row_folders_and_files_and_returns_a_result(lab, mode):
    Path("rows.csv").write_text("file,n\nscan é,007\n")
    Path("table").write_text("frozen")
    script = """
for task in scavenge.tasks():
    print("hello")
    (task.output / "made").write_text(task.staged[0].read_text())
    task.result = [task.id, task.input, task.fields, task.attempt, task.round, task.checkpoint,
                   task.scratch.is_dir(), float("nan"), task.warned]
"""
    (task,) = run(lab, script, "--table=rows.csv", "--stage=table", *mode)
    row = {"file": "scan é", "n": "007"}
    assert task["result"] == ["task/1", "scan é", row, 1, 1, None, True, "NaN", False]
    assert sorted(os.listdir(task["output"])) == ["made", "result.json"]
    assert Path(task["output"], "made").read_text() == "frozen"
    assert lab.run("scavenge", "logs", "task/1").stdout == "hello\n"


@MODES
def test_each_way_out_of_the_loop_has_its_verdict(lab, mode):
    script = """
for task in scavenge.tasks():
    task.result = task.round
    if task.input.startswith("fail"):
        task.fail("no such scan")
    if task.input == "raise":
        raise KeyError("lost")
    if task.input.startswith("again") and task.round == 1:
        task.again()
    if task.input.endswith("break") and task.round == 1:
        break
"""
    inputs = ["fail", "raise", "again", "fail-break", "again-break"]
    tasks = run(lab, script, *(f"--input={it}" for it in inputs), "--retries=0", *mode, code=1)
    assert [task["result"] for task in tasks] == [None, None, 2, None, 2]
    assert "no such scan" in tasks[0]["error"]
    assert "KeyError: 'lost'" in tasks[1]["error"]
    assert "no such scan" in tasks[3]["error"]


@MODES
@pytest.mark.parametrize("warning", ["USR1", "file"])
def test_a_warned_task_saves_and_resumes(lab, mode, warning):
    script = """
for task in scavenge.tasks():
    steps = task.load([])
    while len(steps) < 40 and not task.warned:
        time.sleep(0.05)
        steps.append(task.attempt)
    task.save(steps)
    task.result = steps
"""
    (task,) = run(lab, script, "--slice=1s", f"--checkpoint={warning}", "--retries=0", *mode)
    assert len(task["result"]) == 40 and len(set(task["result"])) > 1


@MODES
def test_a_task_adds_tasks_and_run_waits_for_them(lab, mode):
    script = """
for task in scavenge.tasks():
    for _ in range(2):
        scavenge.submit(["test", "{a}", "=", "x y"], [{"a": "x y", "of": task.input}], name="row")
        scavenge.submit(["sleep"], [0.5], name="value", env={"A": 1})
"""
    run(lab, script, "--range=1-2", *mode)
    states = {task["id"]: (task["state"], task["attempts"]) for task in lab.tasks("row", "value")}
    assert states == dict.fromkeys(["row/1", "row/2", "value/1"], ("done", 1))


def test_listening_for_a_warning_does_not_keep_forked_children_from_being_ended(lab):
    script = """
import multiprocessing
for task in scavenge.tasks():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map_async(time.sleep, [1000, 1000])
        time.sleep(0.2)
    task.result = task.warned
"""
    assert run(lab, script, "--checkpoint", "--timeout=60s", "--retries=0")[0]["result"] is False


def test_a_checkpoint_is_whole_after_sigkill_at_any_moment_of_its_save(lab):
    Path("saver.py").write_text("""
import os, scavenge
for task in scavenge.tasks():
    count, payload = task.load((0, [bytes(1 << 14) for _ in range(64)]))
    print(count, all(part == bytes([count % 256]) * (1 << 14) for part in payload), len(payload), flush=True)
    while True:
        count += 1
        task.save((count, [bytes([count % 256]) * (1 << 14) for _ in range(64)]))
        os.write(1, b"%d\\n" % count)
""")
    names = ["TASK", "INPUT", "ATTEMPT", "ROUND", "OUTPUT", "SCRATCH", "CHECKPOINT"]
    variables = {**os.environ, **{f"SCAVENGE_{name}": "1" for name in names}}
    moments, acknowledged, torn = random.Random(1), 0, 0
    for _ in range(101):
        saver = lab.start(sys.executable, "saver.py", env=variables, stdout=subprocess.PIPE)
        count, is_whole, parts = saver.stdout.readline().split()
        assert (is_whole, parts) == (b"True", b"64") and int(count) >= acknowledged
        first = saver.stdout.readline()
        time.sleep(moments.uniform(0, 0.01))
        saver.send_signal(signal.SIGKILL)
        acknowledged = int((first + saver.stdout.read()).split()[-1])
        saver.wait()
        torn += len(os.listdir("1")) == 2
    # The kills did land inside saves, and their drafts did not pile up.
    assert torn >= 10 and len(os.listdir("1")) <= 2


def test_a_save_that_raises_keeps_the_last_one(lab):
    script = """
for task in scavenge.tasks():
    task.save("good")
    try:
        task.save([bytes(1 << 20), lambda: "no pickle"])
    except Exception:
        task.result = [task.load(), os.listdir(task.checkpoint)]
"""
    assert run(lab, script, "--checkpoint")[0]["result"] == ["good", ["state.pickle"]]


def test_importing_the_package_imports_no_framework(lab):
    script = "import sys, scavenge; print(*sys.modules)"
    modules = set(lab.run("python", "-c", script).stdout.split())
    assert "scavenge" in modules and not modules & {"torch", "numpy", "multiprocessing"}


def test_mistakes_are_named(lab):
    with pytest.raises(scavenge.ScavengeError, match="not running as a task"):
        scavenge.tasks()
    with pytest.raises(scavenge.ScavengeError, match="cannot find the program nonesuch"):
        scavenge.submit(["nonesuch"])
    (task,) = run(lab, "for task in scavenge.tasks(): task.save(1)", "--retries=0", code=1)
    assert "submit it with --checkpoint" in task["error"]


@MODES
def test_corrupt_inputs_fail_at_once_or_are_caught_and_cost_no_load(lab, mode):
    script = """
print("load", file=open("record", "a"))
for task in scavenge.tasks():
    with task.catching(ValueError, retry=False), task.catching(KeyError, RuntimeError):
        if task.input == "told":
            task.fail("no such scan", retry=False)
        elif task.input.startswith("flaky"):
            {}[task.input]
        elif ":" in task.input:
            raise RuntimeError(task.input)
        else:
            task.result = int(task.input)
"""
    inputs = ["--input=" + it for it in ("1", "x", "y", "told", "flaky1", "flaky2", "2")]
    tasks = run(lab, script, *inputs, "--retries=1", *mode, code=1)
    assert [task["attempts"] for task in tasks] == [1, 1, 1, 1, 2, 2, 1]
    assert [task["result"] for task in tasks] == [1, None, None, None, None, None, 2]
    assert "invalid literal for int()" in tasks[1]["error"]
    assert len(lab.lines("record")) == (1 if mode else 9)
    assert all(task["peak_memory_bytes"] > 5e6 for task in tasks)

    Path("record").unlink()
    errors = "CUDA error: an illegal memory access", "cudaErrorAssert: device-side assert triggered"
    run(lab, script, *(f"--input={it}" for it in errors), "--retries=1", *mode, code=1)
    assert len(lab.lines("record")) == 4


@MODES
def test_a_later_step_finds_the_result_of_the_one_before(lab, mode):
    lab.run("scavenge", "run", "--local", "--name=prep", "--input=a", "--", "touch", "{out}/{}")
    script = "for task in scavenge.tasks(): task.result = os.listdir(task.previous)"
    (task,) = run(lab, script, "--after-each=prep", *mode)
    assert task["result"] == ["a"]


def test_memory_that_forks_share_counts_once_and_their_own_adds_up(lab):
    script = """
shared = b"x" * (200 << 20)
children = [os.fork() or (own := b"y" * (50 << 20), time.sleep(7), os._exit(0)) for _ in range(3)]
for child in children:
    os.waitpid(child, 0)
"""
    (task,) = run(lab, script)
    assert 340 < task["peak_memory_bytes"] >> 20 < 420
