"""Real PyTorch, Lightning and Trainer programs, disturbed, end as undisturbed ones do."""

import json
import multiprocessing.forkserver
import os
import re
import runpy
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
from conftest import ROOT, slurm_cluster, take_the_node

PROGRAMS = ROOT / "python/tests/programs"
SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
FORKS = multiprocessing.get_context("forkserver")


@pytest.fixture(scope="module", autouse=True)
def forks():
    """The frameworks take seconds to import, so attempts are forked from a process that has them.

    It starts outside any lab, which would end it, and goes when pytest does.
    """
    gpt2 = "transformers.models.gpt2.modeling_gpt2"
    FORKS.set_forkserver_preload(["lightning", "pytorch_lightning", "transformers.trainer", gpt2])
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SETTINGS.items():
            patch.setenv(name, value)
        multiprocessing.forkserver.ensure_running()
        yield


def be_program(folder, variables, words):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    multiprocessing.set_start_method("fork", force=True)
    sys.path.insert(0, str(PROGRAMS))
    sys.argv = words
    runpy.run_path(str(PROGRAMS / words[0]), run_name="__main__")


def attempt(command, variables, *, ranks=1, code=0, folder="."):
    """Runs a program as a worker would. Only the last rank sees the warning."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = []
    for rank in range(ranks):
        own = {**os.environ, **variables}
        if ranks > 1:
            own |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GROUP_RANK": "0"}
            own |= dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank))
            own |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
            own["TORCHELASTIC_RUN_ID"] = "none"
        if rank < ranks - 1:
            own.pop("SCAVENGE_WARNING", None)
        arguments = Path(folder).resolve(), own, command.split()
        processes.append(FORKS.Process(target=be_program, args=arguments))
        processes[-1].start()
    try:
        for process in processes:
            process.join(120)
        codes = [process.exitcode for process in processes]
        assert codes == [code] * ranks, Path(folder, "log").read_text()[-5000:]
    finally:
        for process in processes:
            process.kill()


def undisturbed(command, ranks=1):
    """The result and the steps of the script without its two changed lines."""
    Path("calm").mkdir()
    task = {f"SCAVENGE_{name}": "1" for name in ["TASK", "INPUT", "ATTEMPT", "ROUND", "SCRATCH"]}
    attempt(f"{command} unedited", {**task, "SCAVENGE_OUTPUT": "."}, ranks=ranks, folder="calm")
    return result_in("calm"), Path("calm/steps").read_text().split()


def result_in(folder):
    return json.loads(Path(folder, "result.json").read_text())


def folders(name, *, after=None):
    """An attempt's variables. As after a worker's death, it may inherit a copy."""
    if after is None:
        Path(name, "out").mkdir(parents=True)
        Path(name, "checkpoint").mkdir()
    else:
        shutil.copytree(after, name)
        shutil.rmtree(after)
    return {
        "SCAVENGE_OUTPUT": str(Path(name, "out").resolve()),
        "SCAVENGE_CHECKPOINT": str(Path(name, "checkpoint").resolve()),
        "SCAVENGE_WARNING": str(Path("warning").resolve()),
    }


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        ("fit.py progress-bar", 1),
        ("fit.py no-workers mid-epoch-validation max-steps old-name", 1),
        ("fit.py persistent", 1),
        ("fit.py no-workers generator", 1),
        ("fit.py stream", 1),
        ("fit.py no-workers stateful", 1),
        ("fit.py", 2),
        ("train.py", 1),
        ("train.py no-workers best by-steps save-only-best into-output", 1),
        ("train.py no-workers best early-stop", 1),
        ("train.py no-workers", 2),
    ],
)
def test_warned_at_every_step_and_copied_each_time_it_ends_as_the_unedited_script(
    lab, command, ranks
):
    result, steps = undisturbed(command, ranks)
    Path("warning").touch()
    for count in range(1, len(steps) + 1):
        variables = folders(f"at{count}", after=f"at{count - 1}" if count > 1 else None)
        assert not Path(f"at{count}/out/result.json").exists()
        attempt(command, variables, ranks=ranks, code=75 if count < len(steps) else 0)
        assert lab.lines("steps") == steps[:count]
    assert result_in(f"at{count}/out") == result
    assert len(list(Path(f"at{count}/checkpoint").glob("*/[!.]*"))) == 1


BOTH = pytest.mark.parametrize("command", ["fit.py no-workers", "train.py no-workers"])


@BOTH
def test_a_kill_in_the_middle_of_a_save_leaves_the_save_before(lab, command):
    result, steps = undisturbed(command)
    attempt(f"{command} save-often kill-saving=5", folders("first"), code=-signal.SIGKILL)
    assert len(list(Path("first/checkpoint").glob("*/[!.]*"))) == 2
    attempt(command, folders("second", after="first"))
    assert lab.lines("steps") == steps[:5] + steps[4:]
    assert result_in("second/out") == result


@BOTH
def test_without_a_checkpoint_folder_nothing_changes(lab, command):
    result, steps = undisturbed(command)
    Path("plain").mkdir()
    attempt(command, {}, folder="plain")
    assert (result_in("plain"), lab.lines("plain/steps")) == (result, steps)
    calm, plain = (
        {it.relative_to(top) for it in Path(top).rglob("*")} for top in ("calm", "plain")
    )
    assert calm == plain and "scavenge:" not in Path("plain/log").read_text()


def test_two_trainings_in_one_script_each_resume_from_their_own_saves(lab):
    command = "fit.py no-workers twice"
    result, steps = undisturbed(command)
    variables = folders("task")
    attempt(f"{command} save-often kill-saving=5", variables, code=-signal.SIGKILL)
    attempt(command, variables)
    Path("steps").unlink()
    Path("task/out/result.json").unlink()
    # As when the lines after training are cut short: only each one's last step is repeated.
    attempt(command, variables)
    assert lab.lines("steps") == [steps[-1]] * 2 and result_in("task/out") == result


def test_tasks_with_one_output_dir_keep_apart(lab):
    command = "train.py no-workers best by-steps"
    result, steps = undisturbed(command)
    for task in "a", "b":
        attempt(f"{command} resume", folders(task))
        assert result_in(f"{task}/out") == result
        assert Path(task, "out/fixed/model.safetensors").exists()
    assert lab.lines("steps") == steps * 2 and not list(Path().glob("fixed/*"))


def test_a_warm_process_keeps_its_tasks_apart_and_resumes_the_one_that_is_warned(lab):
    result, steps = undisturbed("fit.py no-workers")
    Path("warm.py").write_text(f"""
import os, runpy, sys, scavenge
sys.path.append("{PROGRAMS}")
import witness
for task in scavenge.tasks():
    witness.OUTPUT = task.output.resolve()
    if (task.input, task.attempt) == ("2", 1):
        os.environ["SCAVENGE_ATTEMPT"] = "1"
        sys.argv.append("hold=5")
    runpy.run_path("{PROGRAMS}/fit.py")
""")
    options = "--local --slots 1 --range 1-2 --warm --checkpoint=file --retries 0"
    run = lab.start("scavenge", "run", *options.split(), "--", "python", "warm.py", "no-workers")
    lab.until(lambda: lab.lines("holding") or run.poll() is not None)
    lab.until(lambda: lab.tasks()[0]["state"] == "done")
    (worker,) = lab.processes("worker")
    os.kill(worker, signal.SIGTERM)
    assert run.wait(timeout=240) == 0
    assert [(it["evictions"], it["result"]) for it in lab.tasks()] == [(0, result), (1, result)]
    assert lab.lines("steps") == steps * 2


def test_spawned_ranks_are_refused_at_the_start(lab):
    attempt("fit.py spawn", folders("task"), code=1)
    assert 'use strategy="ddp"' in Path("log").read_text() and not lab.lines("steps")


def test_shielded_workers_outlive_a_sigterm_and_still_let_their_parent_exit(lab):
    script = """
import subprocess, multiprocessing, scavenge, torch
loader = torch.utils.data.DataLoader(range(100), num_workers=2, worker_init_fn=scavenge.shield_worker)
batches = iter(loader)
next(batches), next(batches)
for worker in multiprocessing.active_children():
    subprocess.run(f"kill {worker.pid}", shell=True, check=True)
print(sum(next(batches).item() for _ in range(50)))
"""
    assert int(lab.run("python", "-c", script).stdout) == sum(range(2, 52))


@pytest.fixture(scope="module")
def cluster():
    # The time to save is not what is tested, so a busy machine gets plenty.
    with slurm_cluster(GRACE_TIME="60", KILL_WAIT="60", PROCTRACK="linuxproc") as conf:
        yield conf


def preempt(lab, partition, launcher, command, ranks):
    """An owner takes the node in step 5. Gives the step that it resumed after, and the first log."""
    result, steps = undisturbed(command, ranks)
    program, *words = command.split()
    options = f"--input 1 --checkpoint --retries 0 --pilots 1 --partition {partition} --gres gpu:2"
    task = [*launcher.split(), PROGRAMS / program, *words, "hold=5"]
    run = lab.start("scavenge", "run", "--name=it", *options.split(), "--", *task)
    lab.until(lambda: len(lab.lines("holding")) == ranks or run.poll() is not None)
    assert set(lab.lines("holding")) == {f"{lab.user['user']} {1 if 'srun' in launcher else None}"}
    take_the_node(lab, partition)
    code = run.wait(timeout=240)

    logs = [log.read_text() for log in sorted(Path("pool/logs/it").glob("1.*.err"))]
    assert code == 0, logs
    (task,) = lab.tasks()
    assert (task["evictions"], task["failures"], task["result"]) == (1, 0, result)
    saved = int(re.findall(r"saved step (\d+)", logs[0])[-1])
    assert lab.lines("steps") == steps[:5] + steps[saved:]
    lab.run("scavenge", "stop")
    lab.until(lambda: not lab.run("squeue", "--noheader").stdout)
    return saved, logs[0]


TORCHRUN = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1"


@pytest.mark.parametrize(
    ("launcher", "command", "ranks"),
    [
        ("python", "loop.py", 1),
        (TORCHRUN, "loop.py", 2),
        ("srun python", "fit.py", 1),
        ("python", "train.py", 1),
    ],
    ids=["pytorch", "torchrun", "lightning-below-srun", "trainer"],
)
def test_with_grace_time_it_saves_at_the_warning(researcher, launcher, command, ranks):
    saved, _ = preempt(researcher, "scavenger", launcher, command, ranks)
    assert saved == 5


@pytest.mark.parametrize(
    ("launcher", "command", "ranks"),
    [(TORCHRUN, "loop.py shield", 2), ("python", "fit.py own-ranks", 2), ("python", "train.py", 1)],
    ids=["torchrun", "lightning-with-two-ranks", "trainer"],
)
def test_where_slurm_signals_every_process_shielded_workers_let_it_save(
    researcher, launcher, command, ranks
):
    saved, _ = preempt(researcher, "scavenger-cancel", launcher, command, ranks)
    assert saved == 5


def test_where_slurm_signals_every_process_bare_workers_leave_only_the_regular_save(researcher):
    saved, log = preempt(researcher, "scavenger-cancel", "python", "loop.py", 1)
    assert saved == 3 and "is killed by signal: Terminated" in log


def test_an_unedited_lightning_job_script_resumes_after_a_preemption(researcher):
    lab = researcher
    Path("job.sh").write_text(
        "#!/bin/bash\n#SBATCH -p scavenger --gres=gpu:1 --ntasks-per-node=1 --time=30\n"
        f"#SBATCH --signal=USR1@90 -o log --open-mode=append\nsrun python {PROGRAMS}/for_slurm.py\n"
    )
    run = lab.start("scavenge", "sbatch", "--wait", "job.sh")
    lab.until(lambda: Path("holding").exists() or run.poll() is not None)
    take_the_node(lab)
    assert run.wait(timeout=240) == 0, Path("log").read_text()
    assert lab.lines("steps") == [f"{step} {int(step > 4)}" for step in range(10)]
    assert [(task["evictions"], task["failures"]) for task in lab.tasks()] == [(1, 0)]


def test_a_trainer_that_could_not_resume_exactly_is_refused_before_it_trains(lab):
    Path("old.py").write_text(
        "import sys, transformers, scavenge.huggingface\n"
        "sys.modules['transformers'].__version__ = transformers.__version__ = '4.56.2'\n"
        "scavenge.huggingface.train(None)"
    )
    ended = lab.run(
        *["scavenge", "run", "--local", "--checkpoint", "--retries", "0", "--", "python", "old.py"],
        code=1,
    )
    assert "needs transformers 4.57 or later" in ended.stderr
