import math
import shutil
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import dermtail
from dermtail import DermtailError
from dermtail.progress import silent
from dermtail.training.methods import METHODS


class Stop(BaseException):
    pass


def stop_at(epochs):
    def progress(step):
        if step.task == "Training" and step.done >= epochs:
            raise Stop

    return progress


def trained(steps):
    """The members that took a step."""
    return {step.detail.split(",")[0] for step in steps if step.task == "Training" and step.detail}


@pytest.fixture
def train(few, tmp_path):
    def train(out="model", progress=silent, labels=few[2], overwrite=False, **settings):
        options = {"recipe": few[4], "device": "cpu", "progress": progress, "overwrite": overwrite}
        return dermtail.train(few[0], labels, settings={"frozen": True} | settings, out=tmp_path / out, **options)

    return train


@pytest.fixture
def faulty():
    """Registers the method `faulty`: cross-entropy, times what the given function makes of the call's number."""

    class Faulty(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor, self.calls = factor, 0

        def forward(self, logits, target):
            self.calls += 1
            return nn.functional.cross_entropy(logits, target) * self.factor(self.calls)

    yield lambda factor: dermtail.add_method("faulty", lambda counts: Faulty(factor))
    del METHODS["faulty"]


def history(folder):
    (file,) = folder.rglob("history.csv")
    return pd.read_csv(file)


def test_patience_survives_a_stop_in_every_epoch(train, learned, tmp_path):
    settings = {"epochs": 30, "patience": 3, "switch_patience": 2, "learning_rate": 1e-7}
    train("whole", **settings)
    epochs = len(history(tmp_path / "whole"))
    assert epochs == 1 + 2 + 3
    for epoch in range(1, epochs):
        with pytest.raises(Stop):
            train("broken", stop_at(epoch + 0.1), **settings)
    train("broken", (steps := []).append, **settings)
    assert min(step.done for step in steps if step.task == "Training") == epochs - 1
    assert learned(tmp_path / "broken") == learned(tmp_path / "whole")


def test_a_stop_just_after_the_model_is_in_place_needs_no_overwrite(train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr("dermtail.pipeline.train.discard", Mock(side_effect=Stop))
        train()
    train(progress=(steps := []).append)
    assert not trained(steps)
    assert {each.name for each in tmp_path.iterdir()} == {"model", "model.records"}


def test_changes_are_named_and_only_the_changed_members_start_again(train, few, tmp_path):
    with pytest.raises(Stop):
        train(progress=stop_at(5.5), method=["lf", "focal"])
    with pytest.raises(DermtailError, match=r"differs in its epochs \(4 then, 5 now\)"):
        train(method=["lf", "focal"], epochs=5)
    table = pd.read_csv(few[2])
    table.loc[table.lesion_id == table.lesion_id[0], "label"] = table.label[table.label != table.label[0]].iloc[0]
    table.to_csv(tmp_path / "relabelled.csv", index=False)
    with pytest.raises(DermtailError, match=r"differs in its .*labels"):
        train(method=["lf", "focal"], labels=tmp_path / "relabelled.csv")
    train(progress=(steps := []).append, method=["lf", "ldam"], overwrite=True)
    assert trained(steps) == {"ldam"}


def test_a_damaged_checkpoint_starts_its_network_again(train, learned, tmp_path, caplog):
    with pytest.raises(Stop):
        train(progress=stop_at(2.5))
    (file,) = tmp_path.rglob("*.checkpoint")
    file.write_bytes(file.read_bytes()[:500])
    train()
    train("whole")
    assert "is damaged" in caplog.text
    assert learned(tmp_path / "model") == learned(tmp_path / "whole")


def test_a_failed_member_does_not_lose_the_others(train, faulty):
    faulty(lambda call: 1 / 0)
    with pytest.raises(DermtailError, match=r"faulty failed\. ZeroDivisionError.*other members are kept"):
        train(method=["faulty", "lf"])
    faulty(lambda call: 1)
    train(progress=(steps := []).append, method=["faulty", "lf"])
    assert trained(steps) == {"faulty"}


def test_one_bad_step_is_undone(train, faulty, tmp_path):
    faulty(lambda call: math.nan if call == 5 else 1)
    train(method="faulty")
    assert history(tmp_path / "model").loss.notna().tolist() == [True] * 4


def test_a_loss_that_stays_not_a_number_keeps_the_last_good_weights(train, faulty, tmp_path, caplog):
    settings = {"method": "faulty", "keep": "last", "schedule": "constant"}
    faulty(factor := Mock(return_value=1))
    train("short", epochs=2, **settings)
    faulty(lambda call: 1 if call <= factor.call_count else math.nan)
    train(**settings)
    assert "stayed not a number" in caplog.text
    short, stopped = (load_file(next((tmp_path / name).rglob("head*"))) for name in ("short", "model"))
    torch.testing.assert_close(stopped, short, rtol=0, atol=0)


def test_running_out_of_memory_names_the_remedy(train, faulty):
    faulty(lambda call: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(DermtailError, match=r"ran out of memory.*--set accumulation=N"):
        train(method="faulty")


def test_accumulation_takes_the_whole_batchs_step(train, tmp_path):
    for pieces in (1, 3):
        train(str(pieces), accumulation=pieces, dropout=0, optimizer="sgd", keep="last")
    whole, cut = (load_file(next((tmp_path / name).rglob("head*"))) for name in "13")
    torch.testing.assert_close(cut, whole)
    with pytest.raises(DermtailError, match="can't be cut into 20 pieces"):
        train(accumulation=20)


def test_a_run_states_its_space_and_warns_of_too_little(train, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=10))
    caplog.set_level("INFO", "dermtail")
    train(frozen=False, size=128, epochs=1)
    megabytes = math.ceil(sum(file.stat().st_size for file in tmp_path.glob("cache/pixels-*/*.npy")) / 1e6)
    assert f"needs about {megabytes} MB more in the cache" in caplog.text
    assert "Free some space" in caplog.text


def test_a_folder_in_the_way_of_the_work_is_left_alone(train, write):
    own = write("mine", "model.unfinished/notes.txt")
    with pytest.raises(DermtailError, match="in the way"):
        train()
    assert list(own.parent.iterdir()) == [own]
