import json

import pytest
from torch import nn

from dermtail import DermtailError
from dermtail.networks.loading.factory import PROBES, create_backbone
from dermtail.networks.loading.registered import REGISTERED, Registration
from dermtail.training.recipe import for_classes, load_recipe, parse_override, recipe_names


def with_set(recipe, *texts):
    return load_recipe(recipe, dict(map(parse_override, texts)))


def test_every_recipe_loads():
    assert {"quick", "standard", "e2e-paper"} <= {load_recipe(name).name for name in recipe_names()}


def test_the_first_papers_protocol():
    recipe = load_recipe("e2e-paper")
    (member,) = recipe.members.values()
    assert (member.size, member.batch_size, member.epochs, member.delta) == (300, 128, 100, 1e7)
    assert (member.switch_patience, member.patience, member.optimizer) == (10, 20, "adam")
    assert (recipe.run.split_by, recipe.run.split_shares) == ("image", (0.8, 0.1, 0.1))


def test_lists_multiply_into_members():
    recipe = with_set("standard", "method=lf, lf-lc", "seed=[0,1]", "distribution=2", "layers=[]", "flips=false")
    assert list(recipe.members) == ["lf-dist2-seed0", "lf-dist2-seed1", "lf-lc-dist2-seed0", "lf-lc-dist2-seed1"]
    assert not recipe.members["lf-dist2-seed0"].flips


def test_set_and_extends_outrank_the_member_blocks(write):
    file = write('\ufeffextends = "quick"\nmethod = "lf"\ndistribution = 1\n', "mine.toml")
    assert with_set("quick", "method=lf", "distribution=1").members == load_recipe(file).members
    assert list(load_recipe(file).members) == ["lf"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('backbone = "x"\nepoch = 3', "'epoch' is not a recipe key. Did you mean 'epochs'"),
        ('backbone = "x"\n[[members]]\nlearningrate = 3', "Did you mean 'learning_rate'"),
        ('backbone = "x"\n[[members]]\nfolds = 3', "Move it above"),
        ('backbone = "x"\nepochs = 0', "'epochs' is 0"),
        ('backbone = "x"\nmethod = "lf_lc"', "Did you mean 'lf-lc'"),
        ('backbone = "x"\nseed = []', "no members"),
        ("epochs = 3", "'backbone'"),
        ("backbone = x", "line 1"),
    ],
)
def test_a_faulty_recipe_names_the_key(write, text, message):
    with pytest.raises(DermtailError, match=message):
        load_recipe(write(text, "mine.toml"))


def test_layers_stay_with_their_backbone():
    def layers(*texts):
        return with_set("quick", *texts).members["lf-lc"].layers

    assert layers("backbone=facebook/dinov2-small") == (3, 6, 9, 12)
    assert (layers("backbone=resnet18"), layers("backbone=resnet18", "layers=4,5")) == ((), (4, 5))


@pytest.mark.parametrize(
    ("texts", "layers"),
    [
        (["backbone=test_vit"], (2, 3, 5, 6)),
        (["backbone=test_resnet"], (2, 3, 4, 5)),
        (["backbone=test_vit", "spaced_layers=2"], (3, 6)),
        (["backbone=test_vit", "layers=[]"], ()),
        (["backbone=test_vit", "layers=1"], (1,)),
        (["backbone=HUB"], (1, 2)),
        (["backbone=own", "weights=pretrained"], ()),
    ],
)
@pytest.mark.parametrize("hub_folder", ["vit"], indirect=True)
def test_another_backbone_is_read_at_as_many_evenly_spaced_blocks(texts, layers, hub_folder, monkeypatch):
    monkeypatch.setitem(REGISTERED, "own", Registration(nn.Conv2d(3, 4, 8, 8), 32, (0, 0, 0), (1, 1, 1)))
    recipe = with_set("quick", "weights=random", "size=32", *(text.replace("HUB", str(hub_folder)) for text in texts))
    backbone = create_backbone(recipe.members["lf-lc"].backbone_request())
    assert backbone.spec.layers == layers
    assert backbone.probe().shape == (1, backbone.width)


def test_a_file_that_names_another_backbone_takes_no_blocks_layers_with_it(write):
    members = load_recipe(write('extends = "best"\nbackbone = "resnet18"', "own.toml")).members.values()
    assert {(member.layers, member.spaced_layers) for member in members} == {((), 4), ((), 3)}


def test_layer_decay_stays_with_its_backbone(write):
    recipe = write('extends = "standard"\nlayer_decay = 0.8', "decaying.toml")

    def decay(*texts):
        return with_set(recipe, *texts).members["lf-lc"].layer_decay

    assert (decay(), decay("backbone=vgg11"), decay("backbone=vgg11", "layer_decay=0.5")) == (0.8, 1, 0.5)


def test_best_holds_the_members_of_quick_and_so_shares_their_cache():
    best, quick = (set(load_recipe(name).members.values()) for name in ("best", "quick"))
    assert quick < best
    assert {(member.backbone, member.frozen) for member in best - quick} == {("google/siglip-base-patch16-224", True)}


@pytest.mark.parametrize("name", ["draft", "quick", "best", "standard"])
def test_the_package_has_a_lesion_probe_for_each_member(name):
    probes = json.loads(PROBES.read_text())
    for member in load_recipe(name).members.values():
        assert set(probes[member.backbone]["layers"]) <= set(member.layers)


def test_dist_3_and_4_are_left_out_without_a_malignant_class(notes):
    assert len(for_classes(load_recipe("quick"), ("mel", "nv")).members) == 6
    assert len(for_classes(load_recipe("quick"), ("cat", "dog")).members) == 4
    assert "cross-entropy-dist3, cross-entropy-dist4" in notes.remarks[-1]
