"""What only a real GPU can show. Each check has a pool of its own, and returns what it saw."""

import contextlib
import functools
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CARD = [sys.executable, str(ROOT / "tests/gpu/card.py")]
PATIENCE = float(os.environ.get("TEST_PATIENCE", "60"))
BUILT = [ROOT / "target" / it for it in ("release", "quick", "debug")]
NEWEST = sorted(
    BUILT, key=lambda it: -(it / "scavenge").stat().st_mtime if (it / "scavenge").exists() else 0
)
VARIABLES = {
    **os.environ,
    "PATH": os.pathsep.join([*map(str, NEWEST), os.environ["PATH"]]),
    "PYTHONPATH": os.pathsep.join(
        [str(ROOT / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    ),
    "SCAVENGE_POOL": "pool",
    "SCAVENGE_LISTEN": "127.0.0.1:0",
}


class Lacking(Exception):
    """The machine lacks what a check needs."""


def call(*words, code=0, **variables):
    ended = subprocess.run(
        words,
        env=VARIABLES | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert code in (None, ended.returncode), f"exit {ended.returncode}: {ended.stderr[-600:]}"
    return ended


def run(options, *command, **more):
    return call(
        "scavenge", "run", "--local", "--retries=0", *options.split(), "--", *command, **more
    )


def tasks(*selection):
    return json.loads(call("scavenge", "tasks", "--json", *selection).stdout)


def until(what, condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, (
            f"gave up waiting until {what}:\n{call('scavenge', 'status').stdout}"
        )
        time.sleep(0.05)


def need(module):
    if call(
        sys.executable,
        "-c",
        f"import importlib.util as it; assert it.find_spec('{module}')",
        code=None,
    ).returncode:
        raise Lacking(f"{sys.executable} has no {module}")


@functools.cache
def visible_cards():
    need("torch")
    return json.loads(call(*CARD, "list").stdout)


def cards():
    if not visible_cards():
        raise Lacking("PyTorch sees no GPU")
    return visible_cards()


def place():
    return (
        f"on {visible_cards()[0]['name']}" if visible_cards() else "on the CPU, as there is no GPU"
    )


def hold(count, options, mib=64, one_card=True):
    """Returns when that many tasks are computing at once."""
    only = {"CUDA_VISIBLE_DEVICES": cards()[0]["uuid"]} if one_card else {}
    run(f"--no-wait --range 1-{count} {options}", *CARD, "hold", "{}", str(mib), **only)

    def is_met():
        if "exclusive-process mode" in call("scavenge", "status").stdout:
            raise Lacking("the card is in exclusive-process mode")
        assert not (failed := tasks("--state=failed")), failed[0]["error"]
        return len(list(Path().glob("held.*"))) == count

    until(f"{count} tasks compute at once", is_met)


def release(*selection):
    Path("go").touch()
    call("scavenge", "wait", *selection)
    return tasks(*selection)


def discovery():
    count = len(cards())
    said = run(f"--gpus {count + 1}", "true", code=2).stderr
    assert f"has {count} GPU" in said, said
    return ", ".join(it["name"] for it in cards())


def pinning():
    hold(len(cards()), "--gpus 1", one_card=False)
    done = release()
    seen = [it["result"]["cards"] for it in done]
    assert sorted(map(str, seen)) == sorted(str([it]) for it in cards()), seen
    assert [it["gpu"]["model"] for it in done] == [it[0]["name"] for it in seen], done
    return "each task saw one card, and its worker watched that one"


def shares():
    hold(3, "--gpus 0.33")
    release()
    return "three tasks computed on one card at once"


def measured(task):
    gibibytes = (task["gpu"]["peak_memory_bytes"] or 0) / 2**30
    assert 1 <= gibibytes < 3, f"1 GiB was measured as {task['gpu']}"
    return f"1 GiB was measured as {gibibytes:.2f}"


def gauge():
    hold(1, "--gpus 0.5", mib=1024)
    time.sleep(3)  # The card is read once a second.
    (task,) = release()
    assert task["gpu"]["utilisation"], task["gpu"]
    return f"{measured(task)}, at {task['gpu']['utilisation']}% busy"


def memory():
    card = cards()[0]
    words = *CARD, "hold", "large", str(2 * card["mib"])
    said = run("--gpus 0.5", *words, code=1, CUDA_VISIBLE_DEVICES=card["uuid"]).stderr
    assert "ran out of GPU memory" in said and tasks()[0]["attempts"] == 2, said
    return "a task that ran out got the whole card, and then the cause was named"


def yielding():
    hold(1, "--gpus 1 --yield 2s")
    variables = VARIABLES | {"CUDA_VISIBLE_DEVICES": cards()[0]["uuid"]}
    with subprocess.Popen([*CARD, "hold", "owner"], env=variables) as owner:
        try:
            until("the task is evicted", lambda: tasks()[0]["evictions"] or owner.poll())
            if owner.poll():
                raise Lacking("a second process cannot open the card")
            until(
                "the owner is named",
                lambda: f"pid {owner.pid}" in call("scavenge", "status").stdout,
            )
        finally:
            owner.kill()
    assert release()[0]["attempts"] == 2
    return "the task made way for another process, and ran again after it"


def mps():
    if not (cards() and shutil.which("nvidia-cuda-mps-control", path=VARIABLES["PATH"])):
        raise Lacking("there is no nvidia-cuda-mps-control on PATH")
    hold(3, "--name shared --gpus 0.33 --mps", mib=1024)
    assert "without MPS" not in (said := call("scavenge", "status").stdout), said
    call("scavenge", "cancel", "shared/1")
    time.sleep(3)  # The others must go on computing after the kill.
    done = release("shared/2-3")
    assert [it["attempts"] for it in done] == [1, 1], "the kill of a client was not safe"
    return f"two clients gave the right sums after a third was killed; {measured(done[0])}"


def opencl():
    if not shutil.which("holography", path=VARIABLES["PATH"]):
        raise Lacking("the holography example is not built")
    call("holography", "simulate", "2")
    command = (
        "holography",
        "reconstruct",
        "--backend",
        "gpu" if Path("/dev/nvidiactl").exists() else "opencl",
        "{}",
        "{out}",
    )
    if "OpenCL shows no" in (said := run("--list datasets.txt", *command, code=None).stderr):
        raise Lacking("no OpenCL driver is installed for it")
    results = [it["result"] for it in tasks()]
    assert all(it and it["error"] < 0.1 for it in results), (results, said)
    return f"on {results[0]['device']}, with an error of {results[0]['error']:.3f}"


def warm():
    where = place()
    run("--range 1-6 --slots 1 --warm", *CARD, "serve")
    results = [it["result"] for it in tasks()]
    assert [it["sum"] for it in results] == [100, 200, 300, 400, 500, 600], results
    assert len({it["pid"] for it in results}) == 1, results
    return f"one process did six tasks {where}"


def recipe(script, *arguments):
    where, command = (
        place(),
        [sys.executable, str(ROOT / "examples/checkpoints" / script), *arguments],
    )
    only = {"CUDA_VISIBLE_DEVICES": cards()[0]["uuid"]} if visible_cards() else {}

    def train(options):
        run(
            f"--input 1 --checkpoint {options}", *command, STEPS="2000", OMP_NUM_THREADS="1", **only
        )

    train("--name evicted --no-wait")
    until(
        "it trains", lambda: "starts after" in call("scavenge", "logs", "evicted", code=None).stdout
    )
    call("scavenge", "stop")
    train("--name evicted")
    train("--name calm")
    evicted, calm = tasks()
    steps = call("scavenge", "logs", "evicted").stdout.split("starts after step ")[-1].split()[0]
    assert evicted["evictions"] == 1 and int(steps) > 0, "it did not resume"
    losses = evicted["result"]["loss"], calm["result"]["loss"]
    assert math.isclose(*losses, rel_tol=1e-3), f"the losses differ: {losses}"
    return f"resumed after step {steps} {where}; the loss is {losses[0]:.6f}, and {losses[1]:.6f} undisturbed"


def pytorch():
    return recipe("train_torch.py")


def lightning():
    need("lightning")
    return recipe("train_lightning.py", "{}", "{out}")


def process():
    """A script that nobody has edited, with loader workers, moved to another card if there is one."""
    if call(
        "scavenge", "submit", "--checkpoint=process", "--dry-run", "--", "true", code=None
    ).returncode:
        raise Lacking("there is no CRIU; `scavenge get-criu` fetches one")
    where, command = place(), [sys.executable, str(ROOT / "tests/gpu/unedited.py")]
    ends = [
        {"CUDA_VISIBLE_DEVICES": it["uuid"]}
        for it in visible_cards()
        if it["name"] == cards()[0]["name"]
    ] or [{}]

    def saves():
        history = json.loads(call("scavenge", "why", "moved/1", "--json").stdout)["history"]
        said = call("scavenge", "status", code=None).stdout
        assert "unsaved" not in said and "cannot be saved" not in said, said
        return [it["saves"] for it in history if it["saves"]]

    options = "--name moved --checkpoint=process --save-every 2s"
    run(f"{options} --no-wait", *command, **ends[0])
    until("it trains", Path("training").exists)
    before = saves()[0]["count"] if saves() else 0
    until("it is saved", lambda: any(it["count"] > before + 1 for it in saves()))
    call("scavenge", "stop")
    Path("go").touch()
    run(options, *command, **ends[-1])
    run("--name calm", *command, **ends[0])
    (first, second), (moved, calm) = saves(), tasks()
    assert second["restore_seconds"], call("scavenge", "why", "moved/1").stdout
    assert moved["result"] == calm["result"], (moved["result"], calm["result"])
    return (
        f"saved {first['image_bytes'] / 1e6:.0f} MB in {first['paused_seconds'] / first['count']:.1f} s {where}, "
        f"and restored {'on another card ' if len(ends) > 1 else ''}in {second['restore_seconds']:.1f} s"
    )


def outcome(check):
    folder = tempfile.mkdtemp(prefix="gpu-check.")
    os.chdir(folder)
    try:
        word, said = "ok", check()
    except Lacking as reason:
        word, said = "skipped", reason
    except Exception as error:  # noqa: BLE001
        word, said = "FAILED", f"{error!r}; its pool is in {folder}"
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            call("scavenge", "stop", code=None)
        os.chdir(ROOT)
    if word != "FAILED":
        shutil.rmtree(folder)
    print(f"{word:8}{check.__name__:10}{said}", flush=True)
    return word


CHECKS = {
    it.__name__: it
    for it in (
        discovery,
        pinning,
        shares,
        gauge,
        memory,
        yielding,
        mps,
        opencl,
        warm,
        pytorch,
        lightning,
        process,
    )
}
if unknown := set(sys.argv[1:]) - set(CHECKS):
    sys.exit(f"there is no check {unknown.pop()}; there are: {', '.join(CHECKS)}")
if not shutil.which("scavenge", path=VARIABLES["PATH"]):
    sys.exit("there is no scavenge; build it with `cargo build`, or put it on PATH")
sys.exit("FAILED" in [outcome(CHECKS[name]) for name in sys.argv[1:] or CHECKS])
