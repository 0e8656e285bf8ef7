"""Programs written for submitit and Hydra, each run as its own driver."""

import json
import os
import signal
import textwrap
from pathlib import Path

import pytest
from conftest import slurm_cluster, take_the_node

PRELUDE = """
import os, pathlib, pickle, sys, time, warnings
import submitit

def hold():
    pathlib.Path("holding").touch()
    while True:
        time.sleep(0.05)

class Counter(submitit.helpers.Checkpointable):
    def __init__(self):
        self.starts = 0

    def __call__(self, starts):
        self.starts += 1
        print("start", self.starts)
        return self.starts if self.starts == starts else hold()
"""
APP = """
import os, pathlib, time, hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base=None)
def main(config):
    folder = pathlib.Path(HydraConfig.get().runtime.output_dir)
    if config.lr == "hold" and not (folder / "begun").exists():
        (folder / "begun").touch()
        pathlib.Path("holding").touch()
        time.sleep(600)
    assert config.lr != "bad", "a bad rate"
    (folder / "result").write_text(f"{config.lr} {os.environ.get('SCAVENGE_PILOT')}")
    (folder / "job").write_text(str(os.environ.get("SLURM_JOB_ID")))

main()
"""


pytestmark = pytest.mark.usefixtures("submitit_plugin")


@pytest.fixture(scope="module")
def cluster():
    with slurm_cluster(GRACE_TIME="60") as conf:
        yield conf


def driver(code):
    return "python", "-W", "error::UserWarning", "-c", PRELUDE + textwrap.dedent(code)


def test_installing_it_changes_nothing_until_the_variable_is_set(lab, monkeypatch):
    code = """
        for cluster in None, "slurm":
            executor = submitit.AutoExecutor("logs", cluster, slurm_max_num_timeout=7)
            with warnings.catch_warnings(action="ignore"):
                executor.update_parameters(partition="old-style", slurm_qos="low")
            inner = executor._executor
            print(inner.name(), inner.max_num_timeout, *sorted(inner.parameters.values()))
    """
    assert lab.run(*driver(code)).stdout == "slurm 7 low old-style\n" * 2
    monkeypatch.setenv("SCAVENGE_SUBMITIT", "1")
    assert lab.run(*driver(code)).stdout == "scavenge 7 low old-style\n" * 2


def test_results_exceptions_logs_and_cancel_reach_a_later_driver(lab):
    first = """
        executor = submitit.AutoExecutor("logs/%j", cluster="scavenge")
        executor.update_parameters(scavenge_slots=3, slurm_setup=["export SET=up"], name="my run")
        jobs = executor.map_array(pow, [2, 0], [5, -1])
        with executor.batch():
            jobs += [executor.submit(lambda: print(os.environ["SET"]) or submitit.JobEnvironment().job_id)]
            jobs += [executor.submit(os._exit, 3)]
        jobs += [executor.submit(hold)]
        pathlib.Path("jobs").write_bytes(pickle.dumps(jobs))
    """
    lab.run(*driver(first))
    later = """
        power, bad, own, crashed, endless = pickle.loads(pathlib.Path("jobs").read_bytes())
        assert power.result() == 32 and power.state == "COMPLETED"
        assert "ZeroDivisionError" in str(bad.exception()) and "ZeroDivisionError" in bad.stderr()
        assert own.result() == own.job_id and "\\nup\\n" in own.stdout()
        crashed._results_timeout_s = 0
        assert isinstance(crashed.exception(), submitit.core.utils.UncompletedJobError)
        assert not endless.done()
        endless.cancel()
        assert endless.done() and "cancelled" in str(endless.exception())
    """
    lab.run(*driver(later))
    states = [task["state"] for task in lab.tasks()]
    assert states == ["done", "failed", "done", "failed", "cancelled"]


def test_a_rank_that_a_signal_ends_is_named(lab):
    code = """
        def second_rank_dies():
            if submitit.JobEnvironment().global_rank == 1:
                os.kill(os.getpid(), 9)

        executor = submitit.AutoExecutor("logs", cluster="scavenge")
        executor.update_parameters(tasks_per_node=2, scavenge_local=True)
        executor.submit(second_rank_dies).wait()
    """
    lab.run(*driver(code))
    [task] = lab.tasks()
    assert task["error"].endswith("rank 1 was ended by a signal: Killed")


def test_a_timeout_is_resumed_as_often_as_allowed(lab):
    code = """
        executor = submitit.AutoExecutor("logs", cluster="scavenge", slurm_max_num_timeout=1)
        executor.update_parameters(timeout_min=1, slurm_signal_delay_s=52, scavenge_slots=3)
        resumed, spent, plain = executor.submit(Counter(), 2), executor.submit(Counter(), 3), executor.submit(hold)
        assert resumed.result() == 2
        assert "timed-out too many times" in str(spent.exception())
        assert "not checkpointable" in str(plain.exception())
    """
    lab.run(*driver(code))


def test_no_parameter_is_dropped_in_silence(lab):
    start = """
        executor = submitit.AutoExecutor("logs", cluster="scavenge", scavenge_local=True)
        executor.update_parameters({})
        executor.submit(print)
    """
    for given, complaint in [
        ("slurm_mail_type='END'", "mail_type has no effect"),
        ("slurm_dependency='afterok:7'", "scavenge_after"),
        ("scavenge_pilot=3", "Unknown argument 'pilot'"),
        ("scavenge_retries='x'", "invalid value 'x' for 'retries'"),
    ]:
        assert complaint in lab.run(*driver(start.format(given)), code=1).stderr


@pytest.mark.parametrize(
    ("export", "seen"),
    [
        ("ALL,COLOUR=green", "green round large"),
        ("PATH,PYTHONPATH,SLURM_CONF,SHAPE,COLOUR=green", "green round None"),
    ],
)
def test_an_export_list_gives_what_it_does_under_slurm(researcher, monkeypatch, export, seen):
    monkeypatch.setenv("SHAPE", "round")
    monkeypatch.setenv("SIZE", "large")
    code = """
        executor = submitit.AutoExecutor("logs", cluster="{}")
        # Without its own variable, submitit's job under Slurm does not start.
        extra = dict(export="{},SUBMITIT_EXECUTOR")
        executor.update_parameters(slurm_partition="scavenger", slurm_additional_parameters=extra)
        print(*executor.submit(lambda: [*map(os.getenv, ["COLOUR", "SHAPE", "SIZE"])]).result())
    """
    for name in "slurm", "scavenge":
        # The test cluster has no accounting, of which submitit complains first.
        printed = researcher.run(*driver(code.format(name, export))).stdout
        assert printed.splitlines()[-1] == seen, name


def test_a_gres_beside_other_resources_gives_its_gpus(lab):
    code = """
        executor = submitit.AutoExecutor("logs", cluster="scavenge", scavenge_devices="4,5")
        for gres in "gres/gpu:2", "lscratch:9,shard:3", "gpumem:20g":
            executor.update_parameters(slurm_gres=gres)
            print(len(executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result()))
    """
    assert lab.run(*driver(code)).stdout.split() == ["3", "1", "0"]


def test_shares_of_a_gpu_stay_in_their_seats(lab):
    code = """
        def seat():
            submitit.helpers.TorchDistributedEnvironment().export()
            pathlib.Path("seats", submitit.JobEnvironment().job_id).touch()
            while len(os.listdir("seats")) < 4:
                time.sleep(0.05)
            return os.environ["CUDA_VISIBLE_DEVICES"]

        os.mkdir("seats")
        executor = submitit.AutoExecutor("logs", cluster="scavenge")
        executor.update_parameters(scavenge_gpus=0.5, scavenge_devices="4,5", scavenge_slots=4)
        print(*sorted(job.result() for job in executor.submit_array([seat] * 4)))
    """
    assert lab.run(*driver(code)).stdout == "4 4 5 5\n"


def test_an_unedited_program_of_four_ranks_on_two_nodes_outlives_a_preemption(
    researcher, monkeypatch
):
    code = """
        class Ranks(submitit.helpers.Checkpointable):
            starts = 0

            def __call__(self):
                import torch.distributed as ranks

                self.starts += 1
                place = submitit.helpers.TorchDistributedEnvironment().export()
                ranks.init_process_group("gloo")
                everyone = [None] * place.world_size
                ranks.all_gather_object(everyone, (place.rank, place.local_rank))
                if self.starts == 1:
                    hold()
                # Without this, PyTorch may abort as Python exits.
                ranks.destroy_process_group()
                return [os.environ["SLURM_JOB_PARTITION"], everyone]

        executor = submitit.AutoExecutor("logs")
        executor.update_parameters(nodes=2, tasks_per_node=2, gpus_per_node=2, mem_gb=4)
        executor.update_parameters(slurm_partition="scavenger", timeout_min=10)
        pathlib.Path("results").write_text(repr(executor.submit(Ranks()).results()))
    """
    monkeypatch.setenv("SCAVENGE_SUBMITIT", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run = researcher.start(*driver(code))
    researcher.until(lambda: Path("holding").exists() or run.poll() is not None)
    take_the_node(researcher)
    assert run.wait(timeout=240) == 0
    assert Path("results").read_text() == repr(
        [["scavenger", [(0, 0), (1, 1), (2, 0), (3, 1)]]] * 4
    )
    [task] = researcher.tasks()
    assert (task["evictions"], task["failures"]) == (1, 0), task["error"]


def sweep(*overrides):
    Path("app.py").write_text(APP)
    return "python", "app.py", "-m", "hydra/launcher=scavenge", "hydra.sweep.dir=runs", *overrides


def test_a_hydra_job_that_fails_counts_as_failed(lab):
    ended = lab.run(*sweep("hydra.launcher.local=true", "+lr=0.1,bad,0.01"), code=1)
    assert "a bad rate" in ended.stderr
    tasks = lab.tasks()
    assert [task["state"] for task in tasks] == ["done", "failed", "done"]
    assert "a bad rate" in tasks[1]["error"]
    assert Path("runs/2/result").read_text() == "0.01 None"
    assert Path("runs/2/.hydra/overrides.yaml").read_text() == "- +lr=0.01\n"


def test_a_hydra_sweep_outlives_a_preemption_and_keeps_its_pilot_between_batches(researcher):
    launcher = ["partition=scavenger", "gpus_per_node=1", "pilots=1"]
    options = [*(f"hydra.launcher.{it}" for it in launcher), "hydra.sweeper.max_batch_size=1"]
    run = researcher.start(*sweep(*options, "+lr=hold,0.1,0.01"))
    researcher.until(lambda: Path("holding").exists() or run.poll() is not None)
    take_the_node(researcher)
    assert run.wait(timeout=240) == 0
    rates, pilots = zip(*(Path(f"runs/{it}/result").read_text().split() for it in range(3)))
    assert rates == ("hold", "0.1", "0.01") and len(set(pilots)) == 1 and pilots[0].isdigit()
    assert [task["evictions"] for task in researcher.tasks()] == [1, 0, 0]
    assert len({Path(f"runs/{it}/job").read_text() for it in range(3)} - set(pilots)) == 3
    researcher.run(*sweep(*options, "hydra.launcher.pilot_job_id=true", "+lr=0.1"))
    assert Path("runs/0/job").read_text() == Path("runs/0/result").read_text().split()[1]


def test_a_function_whose_processes_are_saved_goes_on_after_an_eviction(lab):
    code = """
        def wait():
            token = os.urandom(8).hex()
            pathlib.Path("holding").write_text(token)
            while not os.path.exists("go"):
                time.sleep(0.05)
            return token

        executor = submitit.AutoExecutor("logs", cluster="scavenge")
        executor.update_parameters(scavenge_slots=1, scavenge_checkpoint="process")
        pathlib.Path("result").write_text(executor.submit(wait).result())
    """
    running = lab.start(*driver(code))
    lab.until(lambda: lab.lines("holding"))
    token, (worker,) = lab.lines("holding"), lab.processes("worker")
    os.kill(worker, signal.SIGTERM)
    lab.until(lambda: lab.tasks()[0]["attempts"] == 2)
    Path("go").touch()
    assert running.wait(timeout=240) == 0 and lab.lines("result") == token


def test_a_hydra_job_whose_processes_are_saved_is_restored(lab):
    options = ["hydra.launcher.local=true", "hydra.launcher.checkpoint=process"]
    running = lab.start(*sweep(*options, "+lr=hold"))
    lab.until(lambda: Path("holding").exists())
    (worker,) = lab.processes("worker")
    os.kill(worker, signal.SIGTERM)

    def history():
        return json.loads(lab.run("scavenge", "why", "--json", lab.tasks()[0]["id"]).stdout)[
            "history"
        ]

    lab.until(lambda: any((it["saves"] or {}).get("restore_seconds") for it in history()))
    assert running.poll() is None
