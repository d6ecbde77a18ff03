"""Drawn lesions with a long tail, for the demo, the tutorial and the tests. They teach nothing about skin."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dermtail.data.arrays import Floats, Pixels
from dermtail.data.tables.table import write_table


@dataclass(frozen=True)
class _Kind:
    share: float
    colour: tuple[int, int, int]
    raggedness: float
    blotches: float
    ring: float = 0.0


@dataclass(frozen=True)
class Place:
    """A lesion's centre and mean radius, as shares of the image's side."""

    x: float
    y: float
    radius: float


_KINDS = {
    "synthetic-common": _Kind(0.57, (128, 84, 58), raggedness=0.04, blotches=0.08),
    "synthetic-ragged": _Kind(0.18, (98, 64, 54), raggedness=0.15, blotches=0.25),
    "synthetic-pale": _Kind(0.15, (168, 128, 84), raggedness=0.07, blotches=0.15),
    "synthetic-ring": _Kind(0.082, (136, 90, 72), raggedness=0.05, blotches=0.08, ring=0.55),
    "synthetic-red": _Kind(0.018, (165, 50, 72), raggedness=0.05, blotches=0.15),
}


def write_synthetic(
    folder: Path,
    lesions: int,
    seed: int = 0,
    size: int = 64,
    field: float = 1,
    shares: Mapping[str, float] | None = None,
    prefix: str = "",
) -> dict[str, Place]:
    """Write ``images/`` and ``labels.csv``. A third of the lesions are photographed twice, as in real data.

    In a ``field`` of view wider than 1, the lesions are smaller and lie anywhere. ``shares`` replaces the classes'
    own mix, and ``prefix`` starts every id.
    """
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True)
    shares = shares or {name: kind.share for name, kind in _KINDS.items()}
    names = [name for name, share in shares.items() for _ in range(max(3, round(share * lesions)))]
    rows: list[tuple[str, str, str]] = []
    places = {}
    for lesion, name in enumerate(rng.permutation(names).tolist()):
        for _ in range(2 if rng.random() < 1 / 3 else 1):
            image = f"{prefix}synthetic_{len(rows):05d}"
            pixels, places[image] = _photograph(_KINDS[name], np.random.default_rng([seed, lesion]), rng, size, field)
            Image.fromarray(pixels).save(folder / "images" / f"{image}.jpg", quality=92)
            rows.append((image, f"{prefix}lesion_{lesion:05d}", name))
    write_table(folder / "labels.csv", ("image", "lesion_id", "label"), rows)
    return places


def _photograph(
    kind: _Kind, lesion: np.random.Generator, camera: np.random.Generator, size: int, field: float
) -> tuple[Pixels, Place]:
    """``lesion`` draws what two photographs share; ``camera`` draws the framing, the light and the noise."""
    axis, reach = np.linspace(-field, field, size), 0.15 + (field - 1)
    x, y = camera.uniform(-reach, reach, 2)
    plane = axis[None, :] + 1j * axis[:, None] - complex(x, y)
    plane = plane * np.exp(1j * camera.uniform(0, 2 * np.pi)) * (distance := camera.uniform(0.9, 1.1))

    def waves(phases: Floats) -> Floats:
        summed: Floats = np.sin(phases + lesion.uniform(0, 2 * np.pi, phases.shape[-1])).sum(axis=-1)
        return summed / np.sqrt(phases.shape[-1] / 2)

    outline = 1 + kind.raggedness * lesion.uniform(0.4, 1.4) * waves(np.angle(plane)[..., None] * np.arange(2, 8))
    depth = abs(plane) / ((radius := lesion.uniform(0.4, 0.65)) * np.maximum(outline, 0.3))
    cover = (0.5 - 0.5 * np.tanh(7 * (depth - 1))) * (1 - kind.ring * lesion.uniform(0.4, 1.4) * np.exp(-4 * depth**2))
    texture = waves((plane[..., None] * (lesion.normal(0, 8, 8) + 1j * lesion.normal(0, 8, 8))).real)
    pigment = (kind.colour + lesion.normal(0, 6, 3)) * lesion.uniform(0.85, 1.15)
    pigment = pigment * (1 + kind.blotches * lesion.uniform(0.4, 1.4) * texture)[..., None]
    skin = np.array([224, 178, 160]) * lesion.uniform(0.85, 1.05)
    scene = (skin + cover[..., None] * (pigment - skin)) * camera.uniform(0.92, 1.08, 3)
    pixels: Pixels = np.clip(scene + camera.normal(0, 4, scene.shape), 0, 255).astype(np.uint8)
    return pixels, Place((1 + x / field) / 2, (1 + y / field) / 2, radius / distance / field / 2)
