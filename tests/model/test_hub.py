import shutil

import pytest
from huggingface_hub import ModelCard, constants

import dermtail
from dermtail import DermtailError

COMMIT = "0123456789" * 4


@pytest.fixture
def published(frozen, tmp_path, monkeypatch):
    """The Hub's cache as it is after a download of clinic/lesions, with the network turned off."""
    folder = tmp_path / "hub/models--clinic--lesions"
    shutil.copytree(frozen.model, folder / "snapshots" / COMMIT)
    (folder / "refs").mkdir()
    for ref in ("main", "v1"):
        (folder / "refs" / ref).write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    "name", ["hf-hub:clinic/lesions", "hf-hub:clinic/lesions@v1", f"hf-hub:clinic/lesions@{COMMIT}"]
)
def test_a_name_on_the_hub_is_the_model(name, published, frozen, lesions):
    image = lesions / "images/synthetic_00000.jpg"
    assert (dermtail.predict(name, image).probabilities == dermtail.predict(frozen.model, image).probabilities).all()
    assert (dermtail.embed(name, image).values == dermtail.load(frozen.model).embed(image)).all()


def test_offline_an_unfetched_model_says_how_to_bring_it(published):
    with pytest.raises(DermtailError, match=r"Cannot get the model 'hf-hub:clinic/other'.*`hf download`"):
        dermtail.load("hf-hub:clinic/other")


def test_the_hubs_library_reads_the_card(frozen):
    card = ModelCard.load(frozen.model / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("dermtail", "image-classification")
    assert card.text.strip().startswith("# Model card")
