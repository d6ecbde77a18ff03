"""The programs that training.py times, each in a process of its own. All use AdamW, flips and turns."""

import os
import time
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.nn.functional import cross_entropy
from torchvision.transforms import v2

import dermtail
from dermtail.allocator import keep_freed_memory

CLASSES = 7


class Clock:
    """Notes the time after the first and the last step of each epoch, once the device has caught up."""

    def __init__(self, task):
        self.task, self.steps, self.done, self.marks = task, task["images"] // task["batch"], 0, []

    def step(self):
        if self.done % self.steps in (0, self.steps - 1):
            torch.get_device_module(self.task["device"]).synchronize()
            self.marks.append(time.time())
        self.done += 1

    def figures(self):
        """The steady rate leaves out the first epoch."""
        spans = [last - first for first, last in zip(self.marks[2::2], self.marks[3::2], strict=True)]
        return {
            "first_step": self.marks[0],
            "rate": len(spans) * (self.steps - 1) * self.task["batch"] / sum(spans),
            "device_bytes": torch.cuda.max_memory_allocated() if self.task["device"] == "cuda" else 0,
        }


class Photographs(torch.utils.data.Dataset):
    def __init__(self, task, numbers, augment):
        self.folder, self.numbers = Path(task["data"], "images"), numbers
        steps = [v2.Resize(task["size"], Image.Resampling.BICUBIC), v2.CenterCrop(task["size"])]
        steps += [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomRotation(180)] * augment
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)]
        self.transform = v2.Compose(steps)

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, at):
        number = self.numbers[at]
        return self.transform(Image.open(self.folder / f"{number}.jpg").convert("RGB")), number % CLASSES


class Trainer:
    def __init__(self, task, fused=None):
        self.task, self.layout = task, torch.channels_last if task["tuned"] else torch.contiguous_format
        self.network = timm.create_model(task["backbone"], num_classes=CLASSES)
        self.network.to(task["device"], memory_format=self.layout)
        self.optimizer = torch.optim.AdamW(self.network.parameters(), fused=fused)
        self.dtype = getattr(torch, task["dtype"]) if task["tuned"] and task["dtype"] != "float32" else None
        self.scaler = torch.GradScaler(task["device"], enabled=self.dtype == torch.float16)
        torch.backends.cudnn.benchmark = task["tuned"]

    def logits(self, images):
        with torch.autocast(self.task["device"], self.dtype, enabled=self.dtype is not None):
            return self.network(images.to(self.task["device"], memory_format=self.layout, non_blocking=True)).float()

    def step(self, images, targets):
        loss = cross_entropy(self.logits(images), targets.to(self.task["device"], non_blocking=True))
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()


def script(task, clock):
    """Like dermtail, it validates and saves a checkpoint after each epoch."""
    trainer, n = Trainer(task), task["images"]
    options = {"batch_size": task["batch"], "num_workers": task["workers"], "pin_memory": task["device"] == "cuda"}
    options["persistent_workers"] = task["workers"] > 0
    train = torch.utils.data.DataLoader(Photographs(task, range(n), True), shuffle=True, drop_last=True, **options)
    held_out = torch.utils.data.DataLoader(Photographs(task, range(n, n + task["held_out"]), False), **options)
    for _ in range(task["epochs"]):
        trainer.network.train()
        for batch in train:
            trainer.step(*batch)
            clock.step()
        trainer.network.eval()
        with torch.no_grad():
            right = sum((trainer.logits(images).argmax(1).cpu() == targets).sum() for images, targets in held_out)
        torch.save([trainer.network.state_dict(), trainer.optimizer.state_dict(), right], Path(task["out"], "last.pt"))


def alone(task, clock):
    keep_freed_memory()  # The ceiling gets every advantage that dermtail's command line has.
    trainer, shape = Trainer(task, fused=True), (task["batch"], 3, task["size"], task["size"])
    if task["compiled"]:
        trainer.network.compile(mode="reduce-overhead" if task["device"] == "cuda" else None)
    images = torch.randn(shape, device=task["device"]).contiguous(memory_format=trainer.layout)
    targets = torch.randint(CLASSES, shape[:1], device=task["device"])
    for _ in range(task["epochs"] * clock.steps):
        trainer.step(images, targets)
        clock.step()


def ours(task, clock):
    keep_freed_memory()
    settings = {"backbone": task["backbone"], "weights": "random", "size": task["size"], "epochs": task["epochs"]}
    settings |= {"batch_size": task["batch"], "views": 1, "cameras": False, "shift": 0}
    settings |= {"layers": [], "summaries": ["mean"], "hidden": 0, "dropout": 0}  # The network of the other scripts.
    settings["compile"] = "always" if task["compiled"] else "never"
    table = Path(task["data"], "labels.csv")
    dermtail.train(
        Path(task["data"], "images"),
        table,
        out=Path(task["out"], "model"),
        recipe="standard",
        settings=settings,
        device=task["device"],
        progress=lambda step: step.task == "Training" and step.detail and not step.epoch and clock.step(),
    )


def contend(task):
    if task["compiled"]:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(task["out"], "compiled"))
    {"script": script, "alone": alone, "ours": ours}[task["program"]](task, clock := Clock(task))
    return clock.figures()
