import multiprocessing
import runpy
from pathlib import Path

import pytest
import torch

from dermtail.data.synthetic import write_synthetic
from dermtail.networks.runtime import Runtime

RECIPE = """
backbone = "test_resnet"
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


class Victim:
    """A real process that runs victim.py. It is forked from one that has done the slow imports."""

    def __init__(self, folder, arguments, fate=None, moment=0):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["dermtail.pipeline.train", "dermtail.studies.long_tail", "timm", "torch._dynamo"]
        )
        self.pipe, pipe = context.Pipe()
        given = {"FOLDER": folder, "ARGUMENTS": list(map(str, arguments)), "FATE": fate, "MOMENT": moment, "PIPE": pipe}
        self.process = context.Process(target=runpy.run_path, args=(str(Path(__file__).with_name("victim.py")), given))
        self.process.start()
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
    """Every weight, history and prediction of a model folder, as bytes."""

    def learned(folder):
        files = [*folder.rglob("*.safetensors"), *folder.rglob("*.csv")]
        assert len(files) > 5
        return {file.relative_to(folder): file.read_bytes() for file in files}

    return learned
