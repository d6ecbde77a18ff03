"""A backbone's forward passes on the CPU, with nothing around them."""

import time

import timm
import torch

from dermtail.networks.runtime import choose_runtime


def bare_network(run, name):
    if "/" in name and not run.quick:
        from transformers import AutoModel

        network = AutoModel.from_pretrained(name)
    else:
        network = timm.create_model("test_resnet" if run.quick else name, num_classes=0)
    return network.eval().to(memory_format=torch.channels_last)


@torch.no_grad()
def bare_seconds(network, batch, passes, size):
    images = torch.randn(batch, 3, size, size).contiguous(memory_format=torch.channels_last)
    start = time.perf_counter()
    with choose_runtime("cpu").autocast():
        for _ in range(passes // batch):
            network(images)
    return time.perf_counter() - start
