import json
from dataclasses import replace

import cloudpickle
import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image

import dermtail
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.networks.loading.dinov2 import Dinov2Backbone
from dermtail.networks.loading.factory import create_backbone, load_backbone
from dermtail.networks.spec import BackboneRequest, LesionProbe

PIXELS = 255 * torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def published(folder, **changes):
    """A folder as the Hub has it, in which no weight is left at one or zero."""
    shape = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 48, "patch_size": 8}
    network = transformers.Dinov2Model(transformers.Dinov2Config(**shape, **changes))
    for each in network.parameters():
        each.data += 0.2 * torch.randn_like(each)
    network.save_pretrained(folder)
    processor = {"image_processor_type": "BitImageProcessor", "crop_size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return BackboneRequest(str(folder), "pretrained", None)


@pytest.mark.parametrize("layers", [(), (1, 2)])
def test_a_stored_dinov2_has_the_features_and_the_digest_that_transformers_gives(layers, tmp_path):
    theirs = create_backbone(replace(published(tmp_path / "hub"), layers=layers))
    if layers:
        probe = LesionProbe((2,), (tuple(torch.randn(16).tolist()),), 0.1, "synthetic")
        theirs = theirs.reading(summaries=("skin", "lesion", "centre"), lesion_probe=probe)
    theirs.save(tmp_path / "saved")
    load_backbone(theirs.spec, tmp_path / "saved").save(tmp_path / "again")
    for folder in ("hub", "saved", "again"):
        ours = load_backbone(theirs.spec, tmp_path / folder)
        assert isinstance(ours, Dinov2Backbone) and (ours.digest, ours.width) == (theirs.digest, theirs.width)
        torch.testing.assert_close(ours(PIXELS), theirs(PIXELS))
    for each in (ours, theirs):
        assert torch.equal(cloudpickle.loads(cloudpickle.dumps(each.portable()))()(PIXELS), each(PIXELS))


@pytest.mark.parametrize("change", [{"use_swiglu_ffn": True}, {"hidden_act": "relu"}])
def test_a_variant_of_dinov2_is_left_to_transformers(change, tmp_path):
    theirs = create_backbone(published(tmp_path, **change))
    assert torch.equal(load_backbone(theirs.spec, tmp_path)(PIXELS), theirs(PIXELS))


def test_a_dinov2_model_imports_no_library_of_backbones_and_explains_and_exports(
    train_tiny, lesions, run_apart, tmp_path
):
    settings = {"backbone": published(tmp_path / "hub").name, "frozen": True, "layers": [2], "epochs": 1, "views": 1}
    model = train_tiny(tmp_path / "model", settings, duplicates="none").model
    statuses, said, imported = run_apart(["predict", model, next(lesions.glob("images/*")), "--out", "one.csv"])
    assert statuses == [0], said
    assert not imported & {"transformers", "timm", "torchvision", "torch._dynamo", "sklearn", "matplotlib"}

    (image,) = images = sorted(lesions.glob("images/*"))[:1]
    expected = dermtail.predict(model, images, explain=tmp_path / "maps").probabilities
    dermtail.export(model, out=tmp_path / "m.onnx")
    pixels = np.stack([Preprocessing(32, "none").framed(Image.open(image))] * 3)
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"pixels": pixels})
    assert found == pytest.approx(np.repeat(expected, 3, axis=0), abs=1e-4)
    assert (tmp_path / f"maps/{image.stem}.png").exists()
