"""Time `predict` from the command to the file, beside `import torch`, transformers' pipeline and a plain timm loop.

All have the DINOv2 of --model, the same synthetic JPEGs of 600 × 450, and float32 on --device. The peers have one
linear head, and no checks. Each figure is the least of --turns. Linux.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import safetensors.torch
import transformers
from timm.layers import resample_abs_pos_embed
from torch import cat, randn, zeros

from benchmarks.runner import row
from benchmarks.scale import peer_programs
from benchmarks.speed.photographs import write_photographs

QUICK = {"images": (2,), "turns": 1}
TIMM_NAMES = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def write_peers_weights(backbone, folder, size):
    transformers.Dinov2ForImageClassification.from_pretrained(backbone, num_labels=7).save_pretrained(folder)
    sizes = {"size": {"shortest_edge": size}, "crop_size": {"height": size, "width": size}}
    transformers.BitImageProcessor(**sizes).save_pretrained(folder)
    config, state = json.loads((backbone / "config.json").read_text()), {}
    for name, tensor in safetensors.torch.load_file(backbone / "model.safetensors").items():
        for theirs, timms in TIMM_NAMES.items():
            name = name.replace(theirs, timms)
        state[name] = tensor
    for name in [name for name in state if "query" in name]:
        parts = [state.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        state[name.replace("query", "qkv")] = cat(parts)
    del state["mask_token"]
    state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], [size // 14] * 2, antialias=False).contiguous()
    state |= {"head.weight": randn(7, config["hidden_size"]), "head.bias": zeros(7)}
    safetensors.torch.save_file(state, folder / "timm.safetensors")
    shape = {"embed_dim": "hidden_size", "depth": "num_hidden_layers", "num_heads": "num_attention_heads"}
    shape = {name: config[key] for name, key in shape.items()}
    (folder / "timm.json").write_text(json.dumps(shape | {"img_size": size, "num_classes": 7}))


def seconds_of(*arguments):
    """Of processor, and on the clock."""
    before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, time.perf_counter() - start


def main(run, model="ham", images=(1, 256), turns=3, device="cpu"):
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "weights")
        if run.quick:
            config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=42)
            transformers.Dinov2Model(config).save_pretrained(backbone := Path(scratch, "tiny"))
        else:
            (backbone,) = run.model(model).glob("backbones/*")
        write_peers_weights(backbone, weights, 28 if run.quick else 224)
        row("Program", "Images", "Processor, s", "Clock, s")
        for n in images:
            write_photographs(data := Path(scratch, str(n)), n, 0, small=run.quick)
            peers = {
                name: [name, str(weights), f"{data}/images", device, f"{data}/{name}.csv"]
                for name in ("with_pipeline", "with_timm")
            }
            if run.quick:
                for name, (_, *arguments) in peers.items():
                    getattr(peer_programs, name)(*arguments)
                    row(name, len(Path(arguments[-1]).read_text().splitlines()), "not timed", "not timed")
                continue
            ours = ["predict", run.model(model), data / "images", "--out", data / "ours.csv", "--precision", "float32"]
            programs = {"import torch": ["-c", "import torch"]} if n == 1 else {}
            programs["dermtail"] = ["-m", "dermtail", *ours, "--device", device]
            programs |= {name: [peer_programs.__file__, *arguments] for name, arguments in peers.items()}
            times = [[seconds_of(*each) for each in programs.values()] for _ in range(turns)]
            for name, own in zip(programs, zip(*times, strict=True), strict=True):
                row(name, n, *(f"{min(each):.1f}" for each in zip(*own, strict=True)))
