"""Receipts of real frameworks, which miss no change and raise no false alarm."""

from pathlib import Path

import pytest

RUN = "scavenge run --slots 2 --retries 0"


def run(lab, words, code=0):
    return lab.run(*f"{RUN} {words}".split(), code=code).stderr


def test_what_lightnings_loader_workers_read_counts_and_its_own_logs_do_not(lab):
    for name in "a/0", "a/1", "b/0", "b/1":
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text("1")
    Path("scale.py").write_text("K = 1\n")
    Path("fit.py").write_text("""
import pathlib, sys, lightning, torch

def load(paths):
    import scale
    return torch.tensor([[scale.K * float(it.read_text())] for it in paths])

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

paths = sorted(pathlib.Path(sys.argv[1]).iterdir())
loader = torch.utils.data.DataLoader(paths, num_workers=2, collate_fn=load)
lightning.Trainer(max_epochs=1, enable_progress_bar=False).fit(Model(), loader)
""")
    # Lightning's own numbering of its folders is a race between tasks that start together.
    work = "--max-running 1 --glob data/* -- python fit.py"
    run(lab, work)
    assert len(list(Path("lightning_logs").glob("*/checkpoints/*.ckpt"))) == 2
    assert "2 already done" in run(lab, work)
    Path("data/b/1").write_text("2")
    assert "fit/2: its input data/b/1 has changed" in run(lab, work)
    assert [task["attempts"] for task in lab.tasks()] == [1, 2]
    Path("scale.py").write_text("K = 2\n")
    assert "scale.py has changed" in run(lab, work, code=2)


@pytest.mark.parametrize("cache", [".cache/huggingface", "scratch/hf"])
def test_hugging_faces_cache_may_be_filled_and_used_by_others(lab, monkeypatch, cache):
    monkeypatch.setenv("HOME", str(lab.folder))
    monkeypatch.setenv("HF_HOME", str(lab.folder / cache))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def download(name):
        model, commit = Path(cache, "hub", f"models--{name}"), "0" * 40
        for folder in "refs", f"snapshots/{commit}":
            (model / folder).mkdir(parents=True)
        (model / "refs/main").write_text(commit)
        (model / "snapshots" / commit / "config.json").write_text('{"model_type": "gpt2"}')

    download("tiny")
    Path("own").mkdir()
    Path("own/config.json").write_text('{"model_type": "gpt2", "n_layer": 1}')
    Path("score.py").write_text(
        "from transformers import AutoConfig\n"
        "print([AutoConfig.from_pretrained(it).n_layer for it in ('tiny', 'own')])"
    )
    work = "--range 1-2 -- python score.py"
    run(lab, work)
    download("another")
    assert "2 already done" in run(lab, work)
    Path("own/config.json").write_text('{"model_type": "gpt2", "n_layer": 2}')
    assert "own/config.json has changed" in run(lab, work, code=2)


def test_hydras_settings_count_and_two_tasks_in_one_of_its_folders_are_not_done(lab):
    Path("conf").mkdir()
    Path("conf/app.yaml").write_text("lr: 1\nseed: 0\n")
    Path("app.py").write_text("""
import hydra, pathlib
from hydra.core.hydra_config import HydraConfig

@hydra.main("conf", "app", None)
def main(config):
    pathlib.Path(HydraConfig.get().runtime.output_dir, "model.pt").write_text(str(config))

main()
""")
    # By default the folder is named after the second in which a task starts.
    said = run(lab, "--range 1-2 -- python app.py seed={} hydra.run.dir=same", code=1)
    assert "same/" in said and "done" not in [task["state"] for task in lab.tasks()]
    work = "--range 1-2 -- python app.py seed={} hydra.run.dir=runs/{}"
    run(lab, work)
    assert "2 already done" in run(lab, work)
    Path("conf/app.yaml").write_text("lr: 2\nseed: 0\n")
    assert "conf/app.yaml has changed" in run(lab, work, code=2)


def test_a_named_executor_follows_its_inputs_and_asks_about_its_modules(lab):
    Path("model.py").write_text("def score(path): return 1 * int(open(path).read())\n")
    Path("driver.py").write_text("""
import sys, model, scavenge
with scavenge.Executor("scores", max_workers=1, **dict.fromkeys(sys.argv[1:], True)) as executor:
    print(*executor.map(model.score, ["a.txt", "b.txt"]))
""")

    def drive(*choice, code=0):
        return lab.run("python", "driver.py", *choice, code=code)

    def edit(factor):
        Path("model.py").write_text(f"def score(path): return {factor} * int(open(path).read())\n")

    Path("a.txt").write_text("1")
    Path("b.txt").write_text("2")
    assert drive().stdout == "1 2\n"
    Path("b.txt").write_text("3")
    assert drive().stdout == "1 3\n"
    assert [task["attempts"] for task in lab.tasks()] == [1, 2]
    edit(10)
    assert "model.py has changed" in drive(code=1).stderr
    assert drive("redo_stale").stdout == "10 30\n"
    edit(100)
    assert drive("keep_done").stdout == drive().stdout == "10 30\n"
