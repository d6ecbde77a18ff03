import json
import shutil

import pandas as pd
import pytest
from PIL import ImageEnhance, ImageOps

import dermtail
from dermtail.auditing import candidates

AGAIN = {("00", "turned"), ("01", "mirrored")}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, texture):
    """Synthetic textures, with one fault of each kind."""
    root = tmp_path_factory.mktemp("clinic")
    (images := root / "images").mkdir()
    for at in range(22):
        texture(at).save(images / f"{at:02}.jpg")
    ImageEnhance.Brightness(texture(0).rotate(70).crop((30, 25, 180, 175))).enhance(0.8).save(images / "turned.jpg")
    ImageOps.mirror(texture(1)).rotate(20).save(images / "mirrored.jpg")
    texture(2).rotate(90).save(images / "known.jpg")
    shutil.copy(images / "03.jpg", images / "<i>copy.jpg")
    (images / "cut.jpg").write_bytes((images / "04.jpg").read_bytes()[:900])
    rows = [(f"{at:02}", "nv" if at % 4 else "mel", f"L{at}", "train") for at in range(21)]
    rows += [("turned", "nv", "T", "train"), ("mirrored", "nv", "M", "test"), ("known", "nv", "L2", "val")]
    rows += [("<i>copy", "nv", "C", "train"), ("cut", "nv", "X", "train"), ("gone", "mel", "G", "train")]
    pd.DataFrame(rows, columns=["image", "dx", "lesion_id", "split"]).to_csv(root / "labels.csv", index=False)
    return images, root / "labels.csv"


def test_every_finding_as_json_and_as_a_page(clinic, run, tmp_path):
    images, labels = clinic
    status, out, _ = run("audit", images, "--labels", labels, "--split", labels, "--out", tmp_path / "a", "--json")
    found = json.loads(out)
    assert (status, found["n"], found["classes"]) == (0, 27, {"nv": 20, "mel": 7})
    assert (found["unlabelled"], found["missing"], list(found["unreadable"])) == (["21"], ["gone"], ["cut"])
    assert found["copies"] == [["02", "known"], found["duplicates"][0]] == [["02", "known"], ["03", "<i>copy"]]
    assert set(map(tuple, found["duplicates"][1:3])) == AGAIN
    assert [pair["confirmed"] for pair in found["pairs"]] == [True] * 3 + [False] * 198
    assert ["02", "known"] not in found["duplicates"]
    assert found["crossing"] == [{"01": "train", "mirrored": "test"}, {"02": "train", "known": "val"}]
    assert found["conflicts"] == [{"00": "mel", "turned": "nv"}]
    page = (tmp_path / "a/report.html").read_text(encoding="utf-8")
    assert ("<i>copy" in page, "&lt;i&gt;copy" in page) == (False, True)
    assert page.count("data:image/jpeg") >= 12
    made = dermtail.split(
        images, pd.read_csv(labels, dtype=str).drop(columns="split"), duplicates=tmp_path / "a", skip_bad=True
    ).labels
    groups = dict(zip(made.ids, made.groups, strict=True))
    assert all(groups[a] == groups[b] for a, b in AGAIN)
    assert len(set(groups.values())) == 21


def test_the_search_finds_the_same_pairs_without_labels_or_a_network(clinic, monkeypatch):
    monkeypatch.setattr(candidates, "_AFFORDABLE_PAIRS", 0)
    found = dermtail.audit(clinic[0], backbone="none")
    assert (found.n, found.classes) == (27, {})
    assert {(pair.image_a, pair.image_b) for pair in found.near_duplicates} == AGAIN
    assert found.copies == [["02", "known"], ["03", "<i>copy"]]


def test_tables_alone(write, run, tmp_path):
    labels = write("image,dx,patient_id,lesion_id\na,mel,P,1\nb,nv,P,1\nc,nv,P,2\nd,nv,Q,1\ne,nv,R,1\nf,nv,S,1\n")
    split = write("image,split\na,train\nb,train\nc,test\nd,test\n", "split.csv")
    found = dermtail.audit(labels=labels, split=split, out=tmp_path / "a")
    assert (found.conflicts, found.missing) == ([{"a": "mel", "b": "nv"}], [])
    assert found.crossing == [{"a": "train", "b": "train", "c": "test"}]
    assert "Two labels: a (mel) = b (nv)" in run("audit", "--labels", labels)[1]


@pytest.mark.slow
def test_real_lesions_are_found_again_with_their_ids_hidden(real_data, write):
    table = pd.read_csv(real_data / "ham10000/HAM10000_metadata.csv")
    twice = table.groupby("lesion_id").filter(lambda rows: len(rows) == 2).sort_values("lesion_id")[:240]
    folder = write("", "images/.keep").parent
    for image in twice.image_id:
        shutil.copy(real_data / f"ham10000/images/{image}.jpg", folder)
    lesions = dict(zip(twice.image_id, twice.lesion_id, strict=True))
    right = [lesions[pair.image_a] == lesions[pair.image_b] for pair in dermtail.audit(folder).near_duplicates]
    assert sum(right) >= 0.8 * 120
    assert sum(right) >= 0.9 * len(right)
