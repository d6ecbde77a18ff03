import json
import shutil

import pytest

import dermtail
from dermtail.model.manifest import read_manifest
from dermtail.training.execution.records import member_record
from dermtail.training.sampling import class_shares
from dermtail.training.settings import MemberSettings


def test_a_fusion_stores_the_list_that_it_is_given(pool, tmp_path):
    request = {"class_map": {"DF": "odd, rare"}, "malignant": ["odd, rare,MEL"], "rule": "average"}
    model = dermtail.fuse(pool / "val", pool / "truth.csv", out=tmp_path / "m", **request).model
    assert set(json.loads((model / "model.json").read_text())["malignant"]) == {"odd, rare", "MEL"}


def test_a_fusion_of_models_keeps_their_list_and_an_older_model_has_its_recipes(frozen, tmp_path):
    older = shutil.copytree(frozen.model, tmp_path / "older")
    shutil.copytree(frozen.records, tmp_path / "older.records")
    manifest = json.loads((older / "model.json").read_text())
    assert manifest.pop("malignant") == ["synthetic-ragged"]
    del manifest["checksum"]
    (older / "model.json").write_text(json.dumps(manifest))
    assert read_manifest(dermtail.fuse(older, out=tmp_path / "m").model).malignant == ("synthetic-ragged",)


def test_train_names_the_classes_that_dist_3_favours_and_the_others(run, lesions):
    command = ["train", lesions / "images", "--labels", lesions / "labels.csv", "--recipe", "quick", "--dry-run"]
    said = run(*command, "--malignant", "synthetic-red", "--malignant", "synthetic-ring")[2]
    assert "malignant: synthetic-red, synthetic-ring. Not malignant: synthetic-common, synthetic-pale," in said
    assert "given twice" in run(*command, "--malignant", "synthetic-red", "--set", "malignant=synthetic-red")[2]


@pytest.mark.parametrize("cancer", ["MEL", "SCCKA", "basal cell carcinoma"])
def test_dist_3_knows_a_cancer_and_a_stopped_run_records_it(cancer):
    member = MemberSettings(backbone="none", distribution=3)
    assert class_shares(member, ("NV", cancer)).tolist() == [1, 3]
    assert member_record(member, ("NV", cancer))["malignant"] == [cancer]
