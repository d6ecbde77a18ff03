"""Time and peak memory of the audit's search for pairs, the one step that holds a vector for every image at once.

    python benchmarks/pair_search.py 100000

The features and keypoints are synthetic: one shard of random rows, repeated. Linux.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from dermtail.auditing.candidates import embed, nearest_pairs
from dermtail.auditing.keypoints import find_keypoints
from dermtail.data.cache import SHARD_ROWS, CachedRows
from dermtail.progress import silent

FEATURES = 3 * 2 * 384  # Three layers of DINOv2-S, each with its class token and its centre.


def repeated(file, values, n):
    np.save(file, values)
    return CachedRows((file,), np.zeros(n, int), np.arange(n) % len(values))


def main(work, n):
    rng = np.random.default_rng(0)
    blotches = (Image.fromarray(rng.integers(0, 256, (56, 56), np.uint8)) for _ in range(SHARD_ROWS))
    keypoints = repeated(work / "keypoints.npy", np.stack([find_keypoints(each) for each in blotches]), n)
    features = repeated(work / "features.npy", rng.standard_normal((SHARD_ROWS, FEATURES), np.float32), n)
    start = time.process_time()
    pairs = nearest_pairs(embed(features, keypoints), np.arange(n) // 2, 5, silent)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{n:,} images, {len(pairs):,} pairs: {time.process_time() - start:.0f} s of processor, {peak:.2f} GiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), int(sys.argv[1]))
