import concurrent.futures
import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import pytest

import scavenge
from scavenge._driver import _PLACEMENT

# Workers have no need of pytest then.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def record(line):
    with open("record", "a") as file:
        file.write(f"{line}\n")


def wait_while_held(name):
    record(f"{name} {os.getpid()}")
    while os.path.exists("hold"):
        time.sleep(0.02)
    return name


def test_map_over_900_inputs_gives_the_right_values_in_order_while_workers_are_killed(lab):
    def square(number):
        record(number)
        while number >= int(Path("allowed").read_text() or 0):
            time.sleep(0.02)
        return number * number

    Path("allowed").write_text("100")
    with scavenge.Executor("squares", max_workers=3) as executor:
        values = executor.map(square, range(900))
        for allowed, victim in [
            (100, "worker"),
            (300, "worker"),
            (500, "coordinator"),
            (700, "worker"),
        ]:
            Path("allowed").write_text(str(allowed))
            lab.until(lambda allowed=allowed: max(map(int, [0, *lab.lines("record")])) >= allowed)
            assert lab.kill(victim) == 1
        Path("allowed").write_text("900")
        assert list(values) == [number * number for number in range(900)]
    tasks = lab.tasks()
    assert sum(task["evictions"] for task in tasks) >= 3
    assert sum(task["failures"] for task in tasks) == 0


def test_calls_share_warm_processes_and_an_unnamed_batch_leaves_nothing(lab):
    large = os.urandom(1 << 21)
    with scavenge.Executor(max_workers=1) as executor:
        pids = [executor.submit(os.getpid) for _ in range(20)]
        reverse = executor.submit(lambda data, step: data[::step], large, step=-1)
        identity = executor.submit(lambda: scavenge.current_task().id)
        assert len({future.result() for future in concurrent.futures.as_completed(pids)}) == 1
        assert reverse.result() == large[::-1]
        assert identity.result() == f"{executor.name}/22"
    assert lab.tasks() == [] and not list(Path("pool/private/staged").iterdir())
    with pytest.raises(RuntimeError):
        executor.submit(print)


def test_an_exception_comes_back_with_its_type_and_remote_traceback(lab):
    def look_up():
        return {}["missing"]

    def raise_a_lock():
        raise ValueError("held", threading.Lock())

    with scavenge.Executor(local=True) as executor:
        error = executor.submit(look_up).exception()
        assert isinstance(error, KeyError) and error.args == ("missing",)
        assert isinstance(error.__cause__, scavenge.RemoteTraceback)
        assert "in look_up" in str(error.__cause__)
        error = executor.submit(raise_a_lock).exception()
        assert isinstance(error, scavenge.TaskFailed) and "raise_a_lock" in str(error.__cause__)
        with pytest.raises(scavenge.TaskFailed, match="killed by SIGABRT"):
            executor.submit(os.abort).result()
        assert executor.submit(abs, -3).result() == 3


def test_an_exception_comes_back_though_a_later_copy_was_evicted(lab):
    def raise_when_let_go():
        wait_while_held("raced")
        raise KeyError("first")

    Path("hold").touch()
    with scavenge.Executor("raced", max_workers=1, race=True, retries=0) as executor:
        future = executor.submit(raise_when_let_go)
        lab.until(lambda: lab.lines("record"))
        other = lab.start("scavenge", "worker", "--slots", "1")
        lab.until(lambda: len(lab.lines("record")) == 2)
        other.terminate()
        other.wait(timeout=60)
        Path("hold").unlink()
        assert isinstance(future.exception(timeout=60), KeyError)
    history = json.loads(lab.run("scavenge", "why", "raced/1", "--json").stdout)["history"]
    assert [attempt["verdict"] for attempt in history] == ["failed", "evicted"]


def test_cancelling_ends_a_running_call_and_never_starts_a_waiting_one(lab):
    Path("hold").touch()
    with scavenge.Executor("held", max_workers=1) as executor:
        running, waiting = (executor.submit(wait_while_held, name) for name in "ab")
        lab.until(lambda: lab.lines("record"))
        assert waiting.cancel() and running.cancel()
        assert executor.submit(abs, -1).result() == 1
        assert not concurrent.futures.wait([running, waiting], timeout=60).not_done
    (line,) = lab.lines("record")
    assert not Path("/proc", line.split()[1]).exists()
    assert [task["state"] for task in lab.tasks()] == ["cancelled", "cancelled", "done"]


def test_a_driver_that_is_killed_reattaches_and_computes_nothing_twice(lab):
    Path("helper.py").write_text("def cube(number): return number ** 3")
    Path("driver.py").write_text("""
import dataclasses, os, time, helper, scavenge
# Neither of these has the same pickle twice.
@dataclasses.dataclass
class Words:
    words: set
def work(number, _=Words(set("abcdefgh"))):
    print(number, file=open("record", "a"))
    while number > 3 and os.path.exists("hold"):
        time.sleep(0.02)
    return helper.cube(number)
with scavenge.Executor("cubes", max_workers=2) as executor:
    print(list(executor.map(work, [1, 2, 3, 4, 5, 6, 2])))
""")
    Path("hold").touch()
    driver = lab.start(sys.executable, "driver.py", stdout=subprocess.PIPE)
    lab.until(lambda: len(lab.lines("record")) == 5)
    driver.kill()
    Path("hold").unlink()
    expected = [1, 8, 27, 64, 125, 216, 8]
    with scavenge.Executor("cubes") as executor:
        assert [future.result() for future in executor.futures()] == expected
    assert lab.run(sys.executable, "driver.py").stdout == f"{expected}\n"
    assert sorted(lab.lines("record")) == list("1223456")


def test_a_refused_call_leaves_those_in_flight_alone(lab):
    Path("project").mkdir()
    Path("project/file").touch()
    Path("hold").touch()
    with scavenge.Executor(max_workers=1, snapshot="project") as executor:
        first = executor.submit(wait_while_held, "a")
        Path("project/file").write_text("edited")
        with pytest.raises(scavenge.ScavengeError, match="snapshot's content has changed"):
            executor.submit(abs, 1).result()
        Path("hold").unlink()
        assert first.result() == "a"


def test_what_cannot_run_is_an_error_and_no_hang(lab):
    with pytest.raises(scavenge.ScavengeError, match="this machine has 0 GPUs"):
        scavenge.Executor(local=True, gpus=2).submit(print)
    Path("hold").touch()
    with scavenge.Executor(max_workers=1) as executor:
        future = executor.submit(wait_while_held, "a")
        lab.run("scavenge", "stop")
        with pytest.raises(scavenge.ScavengeError, match="the pool is stopped"):
            future.result(timeout=60)


def test_a_person_can_read_a_call_and_its_value_and_a_future_knows_its_task(lab):
    def train(rate, seed):
        print("training")
        wait_while_held("train")
        return {"loss": 1 / rate}

    Path("hold").touch()
    with scavenge.Executor("sweep", max_workers=1) as executor:
        first, second = (executor.submit(train, rate, seed=3) for rate in [0.01, 0])
        lab.until(first.running)
        assert (first.task_id, second.task_id, second.running()) == ("sweep/1", "sweep/2", False)
        Path("hold").unlink()
        assert (first.result(), first.running(), first.logs()) == (
            {"loss": 100},
            False,
            "training\n",
        )
    on_a_terminal = f"import pty; pty.spawn({['scavenge', 'results']})"
    for words in (
        ["scavenge", "tasks"],
        ["scavenge", "why", "sweep/1"],
        ["python", "-c", on_a_terminal],
    ):
        shown = lab.run(*words).stdout
        assert "train(0.01, seed=3)" in shown and "{'loss': 100.0}" in shown and "gAW" not in shown
    assert "scavenge-exception" not in lab.run("scavenge", "why", "sweep/2").stdout
    header = lab.run("scavenge", "results").stdout.splitlines()[0]
    assert header == "id,input,call,arguments,call_text,output,pickle,value_text"


def test_a_wrong_keyword_is_named_as_one(lab):
    with pytest.raises(scavenge.ScavengeError) as caught:
        scavenge.Executor(max_failure=1).submit(print)
    assert str(caught.value).startswith("unexpected keyword 'max_failure'")
    assert "'max_failures'" in str(caught.value) and "--" not in str(caught.value)


def test_the_options_that_submit_lacks_are_left_out_of_later_submissions(lab):
    def options(verb):
        text = lab.run("scavenge", verb, "--help").stdout
        found = re.findall(r"(?m)^  (?:-\w,|   ) --([a-z-]+)", text)
        return {name.replace("-", "_") for name in found}

    assert options("run") - options("submit") - set(_PLACEMENT) == {"no_wait"}


def test_calls_that_only_look_alike_never_share_a_result(lab):
    class Tagged(set):
        pass

    tagged = Tagged("a")
    tagged.tag = 1
    values = [
        set(),
        "[]",
        frozenset(),
        {"a"},
        frozenset("a"),
        {b"a"},
        "[\"'a'\"]",
        Tagged("a"),
        tagged,
    ]
    for value in values:
        with scavenge.Executor("alike", max_workers=1) as executor:
            seen = executor.submit(lambda it: (repr(it), getattr(it, "tag", 0)), value).result()
        assert seen == (repr(value), getattr(value, "tag", 0))


@pytest.mark.parametrize("fails", [False, True])
def test_an_executor_with_no_name_keeps_the_files_of_its_calls(lab, caplog, fails):
    def train():
        path = scavenge.current_task().output / "model"
        path.write_text("weights")
        assert not fails
        return {"best": [path]}

    with scavenge.Executor(max_workers=1) as executor:
        future = executor.submit(train)
    [model] = Path().rglob("model")
    assert model.read_text() == "weights" and str(model) in caplog.text
    assert fails or future.result()["best"][0].samefile(model)
    lab.run("scavenge", "remove", executor.name)
