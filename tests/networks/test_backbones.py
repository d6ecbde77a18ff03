import pytest
import timm
import torch
from safetensors.torch import save_file

from dermtail import DermtailError
from dermtail.networks.loading.factory import create_backbone, load_backbone
from dermtail.networks.runtime import choose_runtime
from dermtail.networks.spec import BackboneRequest


def create(*request):
    return create_backbone(BackboneRequest(*request))


PIXELS = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 255


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_a_weights_file_gives_timms_own_features(tmp_path, suffix):
    original = timm.create_model("test_resnet").eval()
    (save_file if suffix == ".safetensors" else torch.save)(original.state_dict(), file := tmp_path / f"w{suffix}")
    backbone = create("timm/test_resnet", str(file), 32, "none", ())
    expected = original.forward_head(original.forward_features((PIXELS / 255 - 0.5) / 0.5), pre_logits=True)
    assert torch.allclose(backbone(PIXELS), expected, atol=1e-5)


@pytest.mark.parametrize(("name", "layers", "width"), [("test_vit", (2, 6), 256), ("test_convnext", (1, 4), 88)])
def test_timm_layers_at_another_size_save_and_load(tmp_path, name, layers, width):
    backbone = create(name, "random", 32, "none", layers)
    backbone.save(tmp_path)
    assert backbone.width == width
    assert torch.equal(load_backbone(backbone.spec, tmp_path)(PIXELS), backbone(PIXELS))


def test_hub_models_load_from_a_folder_or_a_file_and_save(hub_folder, tmp_path):
    backbone = create(str(hub_folder), "pretrained", 32, "none", ())
    from_file = create(str(hub_folder), str(hub_folder / "model.safetensors"), 32, "none", ())
    backbone.save(tmp_path / "saved")
    assert backbone.width == 32
    assert from_file.digest == backbone.digest != create(str(hub_folder), "random", 32, "none", ()).digest
    assert torch.equal(load_backbone(backbone.spec, tmp_path / "saved")(PIXELS), backbone(PIXELS))


def test_partial_weights_are_never_a_silent_random_start(hub_folder, tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    del state["bn1.weight"]
    save_file(state, tmp_path / "w.safetensors")
    for name in ("test_resnet", str(hub_folder)):
        with pytest.raises(DermtailError, match="would start at random"):
            create(name, str(tmp_path / "w.safetensors"), 32, "none", ())


@pytest.mark.parametrize(
    ("name", "weights", "layers", "message"),
    [
        ("resnet_18", "random", (), "Did you mean 'resnet18'"),
        ("resnet18.nonsense", "random", (), "nonsense"),
        ("test_resnet", "absent.pth", (), "no weights file"),
        ("test_resnet", __file__, (), "not a file of plain weights"),
        ("test_resnet", "random", (12,), "has 5 blocks"),
    ],
)
def test_a_backbone_that_cannot_be_had_is_an_error(name, weights, layers, message):
    with pytest.raises(DermtailError, match=message):
        create(name, weights, 32, "none", layers)


def test_an_absent_device_is_an_error():
    with pytest.raises(DermtailError, match="no device 'cuda:99'"):
        choose_runtime("cuda:99")


def test_summaries_by_hand():
    backbone = create("test_resnet", "random", 32, "none", (), ("mean", "centre", "spread"))
    grid = torch.zeros(1, 4, 4, 1)
    grid[:, 1:3, 1:3] = 4
    assert backbone.summarise(grid, torch.tensor([[9.0]]))[0].tolist() == pytest.approx([9, 1, 4, 3**0.5])
    assert backbone.width == 3 * 96
