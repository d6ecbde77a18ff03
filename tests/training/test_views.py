import numpy as np
import pandas as pd
import pytest
import torch

import dermtail
from dermtail.data.cache import RowsInMemory
from dermtail.data.kinds import InputKind
from dermtail.networks.augmentation import Augmentation, AugmentedViews
from dermtail.networks.encoder import GivenEmbeddings
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import PLAIN_CPU
from dermtail.networks.spec import BackboneRequest
from dermtail.training.device_rows import DeviceRows
from dermtail.training.feeds import AugmentedRows, CaseImages, FeatureFeed
from dermtail.training.views import view_counts

CAMERAS = Augmentation(True, 180, 0, 0, cameras=True)


@pytest.mark.parametrize(
    ("sizes", "mean", "counts"),
    [([900, 100], 1.2, [1, 3]), ([900, 100], 0.5, [1, 1]), ([50, 50], 2, [2, 2]), ([10000, 1], 1.1, [1, 8])],
)
def test_rare_classes_get_the_views_that_the_mean_leaves(sizes, mean, counts):
    assert view_counts(np.repeat([5, 2], sizes), mean).tolist() == np.repeat(counts, sizes).tolist()


def test_an_image_sees_only_its_own_views_and_the_plain_one_a_third_of_the_time_whatever_their_number():
    def rows(values):
        return DeviceRows([RowsInMemory(np.float32(values)[:, None])], PLAIN_CPU)

    augmented = AugmentedRows(rows([1, 11, 12, 13]), CaseImages(np.array([0, 1, 1, 1]), np.ones(4, bool)))
    torch.manual_seed(0)
    feed, images = FeatureFeed(rows([0, 10]), GivenEmbeddings(InputKind(1)), augmented), np.tile([0, 1], (1, 3000))
    (seen,) = feed.batches(images, images, None)
    shares = [pd.Series(seen[at::2, 0].numpy()).value_counts(normalize=True).to_dict() for at in (0, 1)]
    assert shares[0] == pytest.approx({0: 1 / 3, 1: 2 / 3}, abs=0.03)
    assert shares[1] == pytest.approx({10: 1 / 3, 11: 2 / 9, 12: 2 / 9, 13: 2 / 9}, abs=0.03)


def test_a_view_depends_on_its_image_and_number_alone():
    views = AugmentedViews(create_backbone(BackboneRequest("test_resnet", "random", 32)), CAMERAS)
    pixels = torch.randint(256, (6, 32, 32, 3), dtype=torch.uint8)
    with torch.no_grad():
        together, alone = views.encode(pixels, range(3), PLAIN_CPU), views.encode(pixels[5:], range(2, 3), PLAIN_CPU)
    assert torch.allclose(together[5, 2], alone[0, 0], atol=1e-4)
    assert not torch.allclose(together[5, 2], together[5, 1], atol=1e-2)


def test_other_cameras_frame_a_quarter_of_the_images_and_gray_world_comes_last():
    torch.manual_seed(0)
    skin = torch.tensor([200.0, 150, 130]).view(1, 3, 1, 1).expand(600, 3, 32, 32)
    images = CAMERAS(skin, torch.zeros(600))
    assert (images[:, 0, 0, 0] == 0).float().mean() == pytest.approx(0.25, abs=0.05)
    assert (images[:, 0, 16, 16] > images[:, 2, 16, 16] + 5).all()
    gray = Augmentation(True, 180, 0, 0, cameras=True, colour="gray-world")(skin, torch.zeros(600))[:, :, 16, 16]
    assert gray.std(dim=1).max() <= 1 < 10 < gray[:, 0].std()


def test_only_training_images_get_views_which_are_cached_and_never_predicted_from(train_tiny, lesions, tmp_path):
    settings = {"frozen": True, "hidden": 8, "augmented_views": 1, "cameras": True, "jitter": 0.01, "epochs": 2}

    def trained(name):
        result = train_tiny(tmp_path / name, settings, progress=(steps := []).append)
        return result, {step.total for step in steps if step.task == "Computing augmented views"}

    (first, computed), (second, again) = trained("first"), trained("second")
    assert (computed, again) == ({(pd.read_csv(first.records / "split.csv").split == "train").sum()}, set())
    scored = pd.read_csv(first.records / "test.csv")
    now = dermtail.load(second.model).predict([lesions / f"images/{image}.jpg" for image in scored.image])
    assert now.probabilities == pytest.approx(scored[list(now.classes)].to_numpy(), abs=1e-4)
