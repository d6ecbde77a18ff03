import h5py
import numpy as np
import pandas as pd
import pytest

import dermtail


@pytest.fixture(scope="module")
def files(lesions):
    return sorted(lesions.glob("images/*"))[:30]


@pytest.fixture
def packed(files, tmp_path):
    """As ISIC 2024 has them, and as other programs write bytes."""
    forms = [np.bytes_, np.void, lambda content: np.frombuffer(content, np.uint8), lambda content: np.array(content)]
    with h5py.File(tmp_path / "train-image.hdf5", "w") as entries:
        for at, file in enumerate(files):
            entries[file.stem] = forms[at % len(forms)](file.read_bytes())
    return tmp_path / "train-image.hdf5"


def test_packed_images_are_predicted_and_embedded_as_their_files_are(frozen, files, packed):
    before, model = packed.read_bytes(), dermtail.load(frozen.model)
    pd.testing.assert_frame_equal(model.predict(packed).to_frame(), model.predict(files).to_frame())
    assert (model.embed(packed) == model.embed(files)).all()
    assert packed.read_bytes() == before


def test_packed_images_are_matched_to_their_labels_and_checked(files, packed, write):
    with h5py.File(packed, "a") as entries:
        entries["copy"], entries["cut"] = np.bytes_(files[0].read_bytes()), np.bytes_(files[1].read_bytes()[:300])
        entries["pixels"] = np.zeros((8, 8, 3), np.uint8)
    ids = [*(file.stem for file in files[:4]), "copy", "cut", "pixels", "absent"]
    write(pd.DataFrame({"isic_id": ids, "target": [0, 1] * 4}).to_csv(index=False), "train-metadata.csv")
    sources = write('[[sources]]\nname = "a"\nimages = "train-image.hdf5"\nlabels = "train-metadata.csv"', "s.toml")
    found = dermtail.audit(packed, packed.with_name("train-metadata.csv"), backbone="none", out=packed.parent / "audit")
    assert (found.missing, found.copies, len(found.unlabelled)) == (["absent"], [["copy", ids[0]]], 26)
    assert "cut short" in found.unreadable["cut"] and "bytes of a file" in found.unreadable["pixels"]
    assert len(dermtail.audit(sources, backbone="none").unreadable) == 2


def test_a_file_that_is_cut_short_or_holds_no_images_is_refused(packed):
    packed.write_bytes(packed.read_bytes()[:5000])
    with pytest.raises(dermtail.DermtailError, match="cut short"):
        dermtail.audit(packed)
    with h5py.File(packed, "w") as entries:
        entries["weights"] = np.zeros(3)
    with pytest.raises(dermtail.DermtailError, match="holds no image files"):
        dermtail.audit(packed)
