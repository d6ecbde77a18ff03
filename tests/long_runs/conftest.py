import multiprocessing
import runpy
from pathlib import Path

import pytest
import torch

from dermtail.data.synthetic import write_synthetic
from dermtail.networks.runtime import Runtime

PRELOADED = ["dermtail.cli.main", "dermtail.pipeline.train", "dermtail.studies.long_tail", "timm", "torch._dynamo"]
RECIPE = f"""
backbone = '{Path(__file__).parents[1] / "narrow-resnet"}'
weights = "random"
size = 32
epochs = 4
refit_epochs = 2
batch_size = 32
dropout = 0.2
learning_rate = 5e-3
precision = "float32"
split_shares = [0.6, 0.2, 0.2]
"""


@pytest.fixture(scope="session")
def few(tmp_path_factory):
    """The arguments that name a small synthetic data set and its recipe."""
    folder = tmp_path_factory.mktemp("few")
    write_synthetic(folder, lesions=150, size=32)
    (folder / "recipe.toml").write_text(RECIPE)
    return [folder / "images", "--labels", folder / "labels.csv", "--recipe", folder / "recipe.toml", "--device", "cpu"]


@pytest.fixture(autouse=True)
def like_another_process(own_inference_batch, monkeypatch):
    """Sums are only the same to the last bit with the same batches and the same number of threads."""
    monkeypatch.setattr(Runtime, "inference_batch", own_inference_batch)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def forked(program, **given):
    """A real process that runs a program of this folder. It is forked from one that has done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=runpy.run_path, args=(str(Path(__file__).with_name(program)), given))
    process.start()
    return process


@pytest.fixture
def run_program(tmp_path):
    """Runs a program to its end, with these globals, and gives all that it and its children print."""

    def run_program(program, **given):
        process = forked("logged.py", PROGRAM=Path(__file__).with_name(program), LOG=tmp_path / "log", GIVEN=given)
        process.join(300)
        process.kill()
        printed = (tmp_path / "log").read_text(encoding="utf-8")
        assert process.exitcode == 0, printed[-3000:]
        return printed

    return run_program


class Victim:
    """A process that runs victim.py."""

    def __init__(self, folder, arguments, fate=None, moment=0):
        self.pipe, pipe = multiprocessing.Pipe()
        arguments = list(map(str, arguments))
        self.process = forked("victim.py", FOLDER=folder, ARGUMENTS=arguments, FATE=fate, MOMENT=moment, PIPE=pipe)
        pipe.close()

    def end(self):
        """The exit status, and standard error unless the process was killed."""
        try:
            said = self.pipe.recv()
        except EOFError:
            said = ""
        self.process.join()
        return self.process.exitcode, said


@pytest.fixture
def victim():
    yield Victim
    for child in multiprocessing.active_children():
        child.kill()


@pytest.fixture(scope="session")
def learned():
    """Every weight, history and prediction of a model and its records, as bytes."""

    def learned(folder):
        records = folder.with_name(f"{folder.name}.records")
        files = {file.relative_to(folder): file for kind in ("*.safetensors", "*.csv") for file in folder.rglob(kind)}
        files |= {"records" / file.relative_to(records): file for file in records.rglob("*.csv")}
        assert len(files) > 5 and Path("records/val.csv") in files
        return {name: file.read_bytes() for name, file in files.items()}

    return learned
