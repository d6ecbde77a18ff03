from unittest import mock

import pandas as pd
import pytest
import timm
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import dermtail
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.spec import BackboneRequest, Origin


def test_the_card_gives_the_data_the_figures_the_limits_and_the_weights(tuned, lesions):
    card, labels = (tuned.model / "README.md").read_text("utf-8"), pd.read_csv(lesions / "labels.csv")
    red = labels[labels.label == "synthetic-red"]
    assert f"| synthetic-red | {len(red)} | {red.lesion_id.nunique()} |" in card
    assert f"| Test set | {tuned.test.n} | {tuned.test.balanced_accuracy.value:.3f} (" in card
    assert "not a medical device" in card
    assert "- test\\_resnet: none; it started from random weights." in card


def test_a_fusion_of_tables_has_a_card_in_which_names_stay_text(pool, tmp_path):
    name = "<img src=x> a|b *c* [d](e)"
    options = {"class_map": {"DF": name}, "malignant": "MEL"}
    model = dermtail.fuse(pool / "val", pool / "truth.csv", out=tmp_path / "m", **options).model
    page = MarkdownIt().enable("table").render(ModelCard.load(model / "README.md").text)
    assert "<td>&lt;img src=x&gt; a|b *c* [d](e)</td>" in page
    assert "holds no networks" in page
    assert page.index("<h2>Referrals") == page.index("<h2>") < page.index("<td>MEL</td>") < page.index("<h2>Data")
    assert "Taken as malignant: MEL." in page


@pytest.mark.parametrize("hub_folder", ["vit"], indirect=True)
def test_the_licence_is_the_one_that_the_publisher_states(hub_folder):
    def origin(name, weights="pretrained"):
        return create_backbone(BackboneRequest(str(name), str(weights), 32)).origin

    assert origin(hub_folder) == Origin("pretrained")
    (hub_folder / "README.md").write_text("---\nlicense: mit\n---\n")
    assert origin(hub_folder) == Origin("pretrained", "mit")
    assert origin(hub_folder, hub_folder / "model.safetensors") == Origin("file")
    with mock.patch("timm.create_model", return_value=timm.create_model("test_resnet")):
        assert origin("resnet18.a1_in1k").licence == "apache-2.0"
        assert origin("resnext101_32x16d.fb_wsl_ig1b_ft_in1k").licence == "cc-by-nc-4.0"
