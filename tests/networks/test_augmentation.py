import torch

from dermtail.networks.augmentation import Augmentation
from dermtail.networks.encoder import view

IMAGE = torch.arange(3 * 8 * 8, dtype=torch.uint8).view(1, 3, 8, 8)


def which_view(image):
    return next((at for at in range(8) if torch.allclose(image, view(IMAGE, at)[0].float(), atol=0.01)), None)


def test_the_eight_views_differ():
    assert [which_view(view(IMAGE, at)[0].float()) for at in range(8)] == list(range(8))


def test_each_image_of_a_batch_gets_its_own_flips():
    torch.manual_seed(0)
    batch = Augmentation(True, 0, 0, 0)(IMAGE.expand(64, -1, -1, -1), torch.zeros(64, dtype=torch.long))
    assert set(map(which_view, batch)) == {0, 2, 4, 6}


def test_copies_are_turned_by_eighths_and_then_mirrored():
    views = list(map(which_view, Augmentation(False, 0, 0, 0)(IMAGE.expand(16, -1, -1, -1), torch.arange(16))))
    assert views[0] == 0
    assert sorted(views[::2]) == list(range(8))
    assert views[1::2] == [None] * 8


def test_rotation_and_jitter_stay_within_their_limits():
    torch.manual_seed(0)
    images, copies = torch.zeros(200, 3, 41, 41), torch.zeros(200, dtype=torch.long)
    images[:, :, 19:22, 34:37] = 255
    peak = Augmentation(False, 30, 0, 0)(images, copies)[:, 0].flatten(1).argmax(1)
    assert 25 < torch.atan2(peak // 41 - 20, peak % 41 - 20).rad2deg().abs().max() < 36
    gray = Augmentation(False, 0, 0, 0.2)(torch.full_like(images, 100), copies)
    assert 80 <= gray.min() < 83 < 117 < gray.max() <= 120


def test_shift_and_cast_stay_within_their_limits():
    torch.manual_seed(0)
    images, copies = torch.zeros(200, 3, 41, 41), torch.zeros(200, dtype=torch.long)
    images[:, :, 20, 20] = 255
    peak = Augmentation(False, 0, 0, 0, shift=0.1)(images, copies)[:, 0].flatten(1).argmax(1)
    assert set((peak // 41).tolist()) == set((peak % 41).tolist()) == set(range(16, 25))
    tinted = Augmentation(False, 0, 0, 0, cast=0.2)(torch.full_like(images, 100), copies)
    assert 80 <= tinted.min() < 83 < 117 < tinted.max() <= 120
    assert (tinted[:, 0] - tinted[:, 2]).abs().max() > 30
