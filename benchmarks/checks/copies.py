"""How often an image's fingerprint knows a copy, and how often it mistakes another image for one."""

import io

import numpy as np
from PIL import Image

from dermtail.data.images.decoding import load_image
from dermtail.data.images.fingerprints import Fingerprints, fingerprint_of
from dermtail.data.scan import scan_images
from dermtail.progress import silent

# The side in pixels, the resampling filter, and the JPEG quality.
CHANGES = [
    (224, "BICUBIC", 90),
    (224, "BICUBIC", 75),
    (224, "BICUBIC", 50),
    (600, "LANCZOS", 75),
    (128, "BILINEAR", 90),
    (128, "BICUBIC", 75),
    (64, "BICUBIC", 90),
]


def changed(path, side, method, quality):
    load_image(path).resize((side, side), Image.Resampling[method]).save(file := io.BytesIO(), "JPEG", quality=quality)
    return fingerprint_of(load_image(Image.open(file), 256))


def main(run):
    table = run.ham_table()
    paths = list(table.file)
    fingerprints, _ = scan_images(paths, silent)
    for change in CHANGES:
        perceptual = np.stack([changed(path, *change) for path in paths[::10]])
        known = Fingerprints(("",) * len(perceptual), perceptual).among(fingerprints)
        print(f"{change}: {known.mean():.1%} of {len(known):,} copies are known")
    lesions = table.lesion_id.to_numpy()[pairs := fingerprints.copies()]
    print(f"Among the originals, {len(pairs)} pairs count as copies. These join two lesion ids:")
    print(table.image.to_numpy()[pairs[lesions[:, 0] != lesions[:, 1]]])
