import shutil
from unittest import mock

import numpy as np
import pytest

import dermtail
from dermtail import extraction
from dermtail.model import embedding


@pytest.fixture
def folder(lesions, tmp_path, monkeypatch):
    """Five batches of four, of which the first has an unreadable file."""
    monkeypatch.setattr(extraction, "_BATCH", 4)
    (tmp_path / "new").mkdir()
    for file in sorted(lesions.glob("images/*"))[:19]:
        shutil.copy(file, tmp_path / "new")
    (tmp_path / "new/broken.jpg").write_text("no image")
    return tmp_path / "new"


@pytest.fixture
def decoded(monkeypatch):
    monkeypatch.setattr(extraction, "load_image", counting := mock.Mock(side_effect=extraction.load_image))
    return counting


def stop_after_four_batches(command, model, folder, out):
    def progress(step):
        if step.done >= 15:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        command(model, folder, out=out, progress=progress)
    assert not out.exists()


@pytest.mark.parametrize("command", [dermtail.predict, dermtail.embed])
def test_a_stopped_command_goes_on_to_the_unbroken_result(command, frozen, folder, decoded, tmp_path):
    stop_after_four_batches(command, frozen.model, folder, tmp_path / "resumed.csv")
    decoded.reset_mock()
    resumed = command(frozen.model, folder, out=tmp_path / "resumed.csv")
    assert decoded.call_count == 4
    assert resumed.failures == command(frozen.model, folder, out=tmp_path / "whole.csv").failures != {}
    assert (tmp_path / "resumed.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert not list(tmp_path.glob("*.unfinished"))


def test_changed_images_and_damaged_batches_are_done_again(frozen, folder, decoded, tmp_path):
    stop_after_four_batches(dermtail.predict, frozen.model, folder, out := tmp_path / "out.csv")
    shutil.copy(max(folder.iterdir()), folder / "broken.jpg")
    damaged = next(file for file in tmp_path.glob("*.unfinished/**/*.npz") if b"known format" not in file.read_bytes())
    damaged.write_bytes(damaged.read_bytes()[:-100])
    decoded.reset_mock()
    resumed = dermtail.predict(frozen.model, folder, out=out)
    assert decoded.call_count == 12 and not resumed.failures
    assert (resumed.probabilities == dermtail.predict(frozen.model, folder).probabilities).all()


def test_another_model_takes_none_of_the_batches(frozen, tuned, folder, decoded, tmp_path):
    stop_after_four_batches(dermtail.predict, frozen.model, folder, tmp_path / "out.csv")
    decoded.reset_mock()
    dermtail.predict(tuned.model, folder, out=tmp_path / "out.csv")
    assert decoded.call_count == 20


def test_many_embeddings_are_mapped_from_the_disk(frozen, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_IN_MEMORY", 0)
    made = dermtail.embed(frozen.model, folder, out=tmp_path / "e.npz")
    assert isinstance(made.values.base.base, np.memmap)
    assert (np.load(tmp_path / "e.npz")["embedding"] == dermtail.embed(frozen.model, folder).values).all()
