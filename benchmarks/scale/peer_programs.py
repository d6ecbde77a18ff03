"""What one would write without dermtail, from a folder of photographs to a table. Each imports only what it needs."""

import csv
import json
import os
import sys
from pathlib import Path


def write(out, files, rows):
    with Path(out).open("w", newline="") as stream:
        csv.writer(stream).writerows([file.stem, *row] for file, row in zip(files, rows, strict=True))


def batching(device):
    return {"batch_size": 4} if device == "cpu" else {"batch_size": 64, "num_workers": os.cpu_count()}


def with_pipeline(weights, folder, device, out):
    from transformers import pipeline

    files, classify = sorted(Path(folder).iterdir()), pipeline("image-classification", weights, device=device)
    answers = classify(list(map(str, files)), top_k=7, **batching(device))
    write(out, files, ([each["score"] for each in sorted(own, key=lambda each: each["label"])] for own in answers))


def with_timm(weights, folder, device, out):
    import timm
    import torch
    from timm.data import ImageDataset, create_transform

    shape = json.loads(Path(weights, "timm.json").read_text())
    network = timm.create_model("vit_small_patch14_dinov2", checkpoint_path=f"{weights}/timm.safetensors", **shape)
    images = ImageDataset(folder, transform=create_transform(shape["img_size"], crop_pct=1, interpolation="bicubic"))
    network, batches = network.to(device).eval(), torch.utils.data.DataLoader(images, **batching(device))
    with torch.inference_mode():
        rows = [network(batch.to(device)).softmax(1) for batch, _ in batches]
    write(out, map(Path, images.filenames()), torch.cat(rows).tolist())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
