"""Each layout of weights, on a tiny random model, against the output of the library that wrote it."""

import json
from argparse import Namespace
from dataclasses import replace
from unittest import mock

import huggingface_hub
import pytest
import timm
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RepositoryNotFoundError
from safetensors.torch import save_file
from torch.nn import functional

from dermtail import DermtailError
from dermtail.networks.loading import repository
from dermtail.networks.loading.factory import create_backbone, load_backbone
from dermtail.networks.spec import BackboneRequest, Origin

PIXELS = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 255
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
TOWER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
TEXT = TOWER | {"vocab_size": 9, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}


def scaled(mean=MEAN, std=STD):
    return (PIXELS / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def create(name, weights="pretrained", size=None, **others):
    return create_backbone(BackboneRequest(str(name), str(weights), size, **others))


def stirred(network):
    """Fresh norms and biases are all alike, and would hide a swap among them."""
    generator = torch.Generator().manual_seed(1)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return network.eval()


def check(backbone, expected, tmp_path):
    """Also once it has been stored as a model folder stores it."""
    torch.testing.assert_close(backbone(PIXELS), expected, atol=1e-4, rtol=1e-4)
    backbone.save(tmp_path / "stored")
    assert torch.equal(load_backbone(backbone.spec, tmp_path / "stored")(PIXELS), backbone(PIXELS))


def published(network, folder):
    stirred(network).save_pretrained(folder)
    processor = {"size": 32, "crop_size": 32, "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return network


@pytest.mark.parametrize(("family", "leading"), [("CLIP", 1), ("Siglip", 0)])
def test_the_image_tower_of_a_dual_encoder(tmp_path, family, leading):
    config = getattr(transformers, f"{family}Config")(vision_config=VISION, text_config=TEXT)
    tower = published(getattr(transformers, f"{family}Model")(config), tmp_path).vision_model
    own = tower(pixel_values=scaled())
    check(create(tmp_path), torch.cat([own.pooler_output, own.last_hidden_state[:, leading:].mean(1)], 1), tmp_path)
    assert create(tmp_path, size=48, layers=(1, 2)).width == 2 * 16 * (1 + leading)


@pytest.mark.parametrize("family", ["ViT", "CLIP", "Siglip"])
def test_a_trimmed_backbone_has_the_same_features_from_fewer_blocks(tmp_path, family):
    vision = VISION | {"num_hidden_layers": 3}
    keys = vision if family == "ViT" else {"vision_config": vision, "text_config": TEXT}
    published(getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**keys)), tmp_path)
    whole, trimmed = (create(tmp_path, layers=(1, 2), trimmed=each) for each in (False, True))
    assert (len(whole.blocks()), len(trimmed.blocks())) == (3, 2)
    check(trimmed, whole(PIXELS), tmp_path)


def test_deit_has_two_tokens_before_its_patches(tmp_path):
    network = published(transformers.DeiTForImageClassificationWithTeacher(transformers.DeiTConfig(**VISION)), tmp_path)
    own = network.deit(scaled()).last_hidden_state
    check(create(tmp_path), torch.cat([own[:, 0], own[:, 2:].mean(1)], 1), tmp_path)


def test_a_masked_autoencoder_sees_every_patch_in_its_place(tmp_path):
    decoder = {f"decoder_{key}": value for key, value in TOWER.items()}
    published(transformers.ViTMAEForPreTraining(transformers.ViTMAEConfig(**VISION, **decoder)), tmp_path)
    own = transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)(scaled())
    patches = own.last_hidden_state[:, 1:].gather(1, own.ids_restore[..., None].expand(-1, -1, 16))
    centre = patches.view(2, 4, 4, 16)[:, 1:3, 1:3].mean((1, 2))
    check(create(tmp_path, summaries=("centre",)), torch.cat([own.last_hidden_state[:, 0], centre], 1), tmp_path)


def test_what_transformers_cannot_serve_is_named_without_blaming_the_network(tmp_path):
    published(transformers.BertModel(transformers.BertConfig(**TEXT)), tmp_path / "text")
    with pytest.raises(DermtailError, match="takes no images"):
        create(tmp_path / "text")
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(tmp_path / "bare")
    with pytest.raises(DermtailError, match=r"no preprocessor_config\.json"):
        create(tmp_path / "bare")
    with pytest.raises(DermtailError, match="is not a folder with a config"):
        create(tmp_path / "absent")


@pytest.mark.parametrize("family", ["EfficientNet", "MobileViT"])
def test_a_network_gets_the_pixels_that_its_own_processor_gives(tmp_path, family):
    """EfficientNet's divides twice and has a crop that it doesn't use. MobileViT's puts blue first."""
    shape, pixels = {
        "EfficientNet": (
            {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
            {"size": {"height": 32, "width": 32}, "image_mean": MEAN, "image_std": STD},
        ),
        "MobileViT": ({"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}, {"size": 32, "crop_size": 32}),
    }[family]
    network = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**shape))
    network.save_pretrained(tmp_path)
    (processor := getattr(transformers, f"{family}ImageProcessor")(**pixels)).save_pretrained(tmp_path)
    expected = processor(list(PIXELS.byte()), return_tensors="pt").pixel_values
    (backbone := create(tmp_path)).save(tmp_path / "stored")
    assert backbone.spec.preprocessing.size == 32
    for each in (backbone, load_backbone(backbone.spec, tmp_path / "stored")):
        with mock.patch.object(each.network, "forward", wraps=each.network.forward) as forward:
            each(PIXELS.floor())
        torch.testing.assert_close(forward.call_args.kwargs["pixel_values"], expected, atol=1e-4, rtol=1e-4)


def test_published_means_and_deviations_come_back_exactly(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(tmp_path)
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    transformers.BitImageProcessor(size=36, crop_size=32, image_mean=mean, image_std=std).save_pretrained(tmp_path)
    spec = create(tmp_path).spec
    assert (spec.mean, spec.std, spec.preprocessing.size) == (mean, std, 32)


def test_naflex_is_refused_by_name(tmp_path):
    transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**TOWER)).save_pretrained(tmp_path)
    transformers.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(DermtailError, match="NaFlex"):
        create(tmp_path)


def test_overwriting_its_file_does_not_change_a_loaded_backbone(hub_folder):
    file = hub_folder / "model.safetensors"
    backbones = [create(hub_folder, weights, 32) for weights in ("pretrained", file)]
    before = backbones[0](PIXELS)
    with file.open("r+b") as stream:
        stream.seek(half := file.stat().st_size // 2)
        stream.write(bytes(half))
    assert all(torch.equal(backbone(PIXELS), before) for backbone in backbones)


def test_the_digest_outlasts_a_renaming_of_the_weights_and_not_a_change(hub_folder):
    same, renamed, changed = (create(hub_folder, size=32) for _ in range(3))
    modules = renamed.network._modules
    modules["z_renamed"] = modules.pop(next(iter(modules)))
    next(changed.parameters()).data += 1
    assert same.digest == renamed.digest != changed.digest


def in_timms_format(folder):
    arguments = {"img_size": 32, "depth": 2}
    network = stirred(timm.create_model("test_vit", **arguments))
    network.pretrained_cfg |= {"mean": MEAN, "std": STD, "input_size": (3, 32, 32)}
    timm.models._hub.save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    return network.forward_head(network.forward_features(scaled()), pre_logits=True)


@pytest.mark.parametrize("scheme", ["", "local-dir:"])
def test_a_folder_in_timms_format(tmp_path, scheme):
    expected = in_timms_format(tmp_path)
    check(create(f"{scheme}{tmp_path}"), expected, tmp_path)
    assert create(tmp_path, size=48, layers=(1, 2)).width == 2 * 2 * 64


@pytest.mark.parametrize("name", ["hf-hub:lab/skin", "lab/skin", "hf_hub:lab/skin@0123abcd", "timm/skin"])
def test_a_hub_name_finds_its_library_and_its_revision(tmp_path, monkeypatch, name):
    cached = tmp_path / ("models--timm--skin" if "timm" in name else "models--lab--skin")
    expected = in_timms_format(cached / "snapshots/0123abcd")
    (cached / "snapshots/0123abcd/README.md").write_text("---\nlicense: mit\n---\n")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0123abcd")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    (cached / "refs/0123abcd").write_text("0123abcd")
    backbone = create(name)
    check(backbone, expected, tmp_path)
    assert backbone.origin == Origin("pretrained", "mit", "0123abcd")


@pytest.mark.parametrize(
    ("kind", "status", "message"),
    [
        (GatedRepoError, 401, "It is gated.*HF_TOKEN"),
        (RepositoryNotFoundError, 404, "Check its name.*HF_TOKEN"),
        (LocalEntryNotFoundError, None, "network connection"),
    ],
)
def test_a_download_that_fails_names_its_own_remedy(monkeypatch, kind, status, message):
    error = kind("No.", response=mock.Mock(status_code=status, headers={})) if status else kind("No.")
    monkeypatch.setattr(repository, "hf_hub_download", mock.Mock(side_effect=error))
    with pytest.raises(DermtailError, match=message):
        create("lab/skin")


def in_open_clips_layout(folder, tower, **options):
    import open_clip

    text = {"context_length": 4, "vocab_size": 9, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 8, "vision_cfg": {"image_size": 32, **tower}, "text_cfg": text, **options}
    network = stirred(open_clip.CLIP(**config))
    save_file(network.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return network, scaled(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)


@pytest.mark.parametrize("quick_gelu", [False, True])
def test_open_clips_transformer_is_one_projection_from_its_embedding(tmp_path, quick_gelu):
    tower = {"layers": 2, "width": 16, "head_width": 8, "patch_size": 8, "mlp_ratio": 2}
    network, pixels = in_open_clips_layout(tmp_path, tower, quick_gelu=quick_gelu)
    torch.testing.assert_close(create(tmp_path)(PIXELS) @ network.visual.proj, network.encode_image(pixels))
    network.visual.proj = None
    check(create(tmp_path), network.encode_image(pixels), tmp_path)
    assert create(tmp_path, size=48, layers=(1, 2)).width == 2 * 2 * 16


def test_open_clips_timm_trunk(tmp_path):
    network, pixels = in_open_clips_layout(tmp_path, {"timm_model_name": "test_convnext", "timm_pool": ""})
    check(create(tmp_path), network.visual.trunk(pixels), tmp_path)


def test_an_open_clip_tower_that_would_be_built_wrongly_is_refused(tmp_path):
    in_open_clips_layout(tmp_path, {"layers": 1, "width": 64, "patch_size": 8, "pool_type": "avg"})
    with pytest.raises(DermtailError, match="pool_type = avg"):
        create(tmp_path)


def panderm(seed, width=128):
    """A state with the published keys, and its class token by a plain restatement of the published network."""
    shapes = {"cls_token": (1, 1, width), "pos_embed": (1, 5, width), "patch_embed.proj.weight": (width, 3, 16, 16)}
    shapes |= dict.fromkeys(["patch_embed.proj.bias", "norm.weight", "norm.bias"], (width,))
    vectors = "norm1.weight norm1.bias norm2.weight norm2.bias gamma_1 gamma_2 attn.q_bias attn.v_bias attn.proj.bias"
    block = dict.fromkeys([*vectors.split(), "mlp.fc2.bias"], (width,)) | {"mlp.fc1.bias": (4 * width,)}
    block |= {"attn.qkv.weight": (3 * width, width), "attn.proj.weight": (width, width)}
    block |= {"mlp.fc1.weight": (4 * width, width), "mlp.fc2.weight": (width, 4 * width)}
    shapes |= {f"blocks.{at}.{name}": shape for at in range(2) for name, shape in block.items()}
    generator = torch.Generator().manual_seed(seed)
    w = {
        name: torch.randn(shape, generator=generator) / (1 if len(shape) == 1 else 9) for name, shape in shapes.items()
    }

    def norm(x, name):
        return functional.layer_norm(x, (width,), w[f"{name}.weight"], w[f"{name}.bias"], 1e-6)

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    pixels = scaled([0.485, 0.456, 0.406], [0.228, 0.224, 0.225])
    x = functional.conv2d(pixels, w["patch_embed.proj.weight"], w["patch_embed.proj.bias"], 16).flatten(2).mT
    x = torch.cat([w["cls_token"].expand(2, -1, -1), x], 1) + w["pos_embed"]
    for own in ("blocks.0.", "blocks.1."):
        q, k, v = (norm(x, own + "norm1") @ w[own + "attn.qkv.weight"].T).chunk(3, -1)
        heads = (
            each.unflatten(-1, (-1, 64)).transpose(1, 2)
            for each in (q + w[own + "attn.q_bias"], k, v + w[own + "attn.v_bias"])
        )
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = x + w[own + "gamma_1"] * linear(attended, own + "attn.proj")
        x = x + w[own + "gamma_2"] * linear(
            functional.gelu(linear(norm(x, own + "norm2"), own + "mlp.fc1")), own + "mlp.fc2"
        )
    return w, norm(x, "norm")[:, 0]


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize("large", [False, True])
def test_panderm(tmp_path, large):
    state, expected = panderm(0)
    if large:
        state = (
            prefixed("teacher.", panderm(1)[0]) | prefixed("encoder.", state) | prefixed("decoder.", panderm(2, 64)[0])
        )
    torch.save(state, tmp_path / "panderm.pth")
    check(create("panderm", tmp_path / "panderm.pth"), expected, tmp_path)
    assert create("PanDerm", tmp_path / "panderm.pth", 48, layers=(1, 2)).width == 2 * 2 * 128
    with pytest.raises(DermtailError, match="weights=FILE"):
        create("panderm")


def test_panderm_inside_open_clips_layout(tmp_path):
    state, expected = panderm(0)
    torch.save(prefixed("visual.", state) | {"logit_scale": torch.ones(())}, tmp_path / "open_clip_pytorch_model.bin")
    pixels = {"mean": [0.485, 0.456, 0.406], "std": [0.228, 0.224, 0.225]}
    config = {"model_cfg": {"vision_cfg": {"image_size": 32}}, "preprocess_cfg": pixels}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    check(create(tmp_path), expected, tmp_path)


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda state: prefixed("backbone.", state) | {"head.weight": torch.ones(3)},
        lambda state: {"state_dict": prefixed("model.encoder._orig_mod.", state), "epoch": 3},
        lambda state: {"teacher": prefixed("module.backbone.", state), "args": Namespace(rate=0.1)},
    ],
)
def test_weights_under_any_prefix(tmp_path, hub_folder, wrapped):
    for name in ("test_resnet", hub_folder):
        plain = create(name, "random", 32)
        torch.save(wrapped(stirred(plain.network).state_dict()), tmp_path / "checkpoint.pt")
        assert torch.equal(create(name, tmp_path / "checkpoint.pt", 32)(PIXELS), plain(PIXELS))


def test_a_checkpoint_with_two_such_networks_needs_a_choice(tmp_path):
    student, teacher = create("test_resnet", "random", 32), create("test_resnet", "random", 32)
    torch.save({"student": student.network.state_dict(), "teacher": teacher.network.state_dict()}, tmp_path / "w.pt")
    request = BackboneRequest("test_resnet", str(tmp_path / "w.pt"), 32)
    with pytest.raises(DermtailError, match=r"under student\., teacher\..*weights_prefix"):
        create_backbone(request)
    assert create_backbone(replace(request, weights_prefix="teacher")).digest == teacher.digest != student.digest
    with pytest.raises(DermtailError, match="They begin with: student, teacher"):
        create_backbone(replace(request, weights_prefix="pupil"))


def test_the_weights_of_a_deeper_network_are_not_cut_short_in_silence(tmp_path, caplog):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "own.safetensors")
    create("test_vit", tmp_path / "own.safetensors", 32)
    assert not caplog.text
    save_file(timm.create_model("test_vit", depth=7).state_dict(), tmp_path / "deeper.safetensors")
    create("test_vit", tmp_path / "deeper.safetensors", 32)
    assert "has no place for (blocks.6." in caplog.text


def test_a_stored_architecture_cannot_load_anything(tmp_path):
    in_timms_format(tmp_path)
    (backbone := create(tmp_path)).save(tmp_path / "stored")
    for changed in ({"name": "hf-hub:lab/skin"}, {"name": "test_vit", "arguments": {"checkpoint_path": "x.pt"}}):
        (tmp_path / "stored/architecture.json").write_text(json.dumps(changed))
        with pytest.raises(DermtailError, match=r"no architecture|may only shape it"):
            load_backbone(backbone.spec, tmp_path / "stored")
