"""A plain timm fine-tuning script, as a researcher would write one, which stops when its time is up.

ConvNeXt-T from ImageNet-22k at 96 pixels, AdamW with a warm-up and a cosine, flips and quarter turns, and
class-weighted cross-entropy. The schedule follows the clock, so each budget gets a whole one.
"""

import math
import time

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional

BATCH, RATE, WARMUP = 16, 1e-4, 0.1


def cross_validate(files, targets, folds, seconds, name="convnext_tiny.fb_in22k", side=96, pretrained=True):
    """Out-of-fold probabilities. The ``seconds`` of processor time are for training, shared among the folds."""
    pixels = np.stack([Image.open(file).convert("RGB").resize((side, side), Image.BICUBIC) for file in files])
    mean, std = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN), torch.tensor(timm.data.IMAGENET_DEFAULT_STD)
    images, targets = ((torch.from_numpy(pixels) / 255 - mean) / std).permute(0, 3, 1, 2), torch.tensor(targets)
    probabilities = np.zeros((len(files), int(targets.max()) + 1))
    torch.manual_seed(0)
    for training, held_out in folds:
        network = timm.create_model(name, pretrained, num_classes=probabilities.shape[1])
        network = fine_tune(network, images[training], targets[training], seconds / len(folds)).eval()
        with torch.no_grad():
            probabilities[held_out] = torch.cat([network(each).softmax(1) for each in images[held_out].split(BATCH)])
    return probabilities


def fine_tune(network, images, targets, seconds):
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=0.05, fused=True)
    weights, start = len(targets) / targets.bincount(), time.process_time()
    while True:
        for rows in torch.randperm(len(targets)).split(BATCH):
            done = (time.process_time() - start) / seconds
            if done >= 1:
                return network
            optimizer.param_groups[0]["lr"] = RATE * min(done / WARMUP, (1 + math.cos(math.pi * done)) / 2)
            batch = images[rows].rot90(int(torch.randint(4, ())), (2, 3))
            if torch.rand(()) < 0.5:
                batch = batch.flip(3)
            logits = network(batch.contiguous(memory_format=torch.channels_last))
            functional.cross_entropy(logits, targets[rows], weights).backward()
            optimizer.step()
            optimizer.zero_grad()
