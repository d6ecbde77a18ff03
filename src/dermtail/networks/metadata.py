"""The encoder of a case's metadata."""

import hashlib
from pathlib import Path

import torch
from torch import Tensor

from dermtail.checksums import Stored
from dermtail.data.cases.coding import REACH, MetadataCoding
from dermtail.networks.encoder import Encoder
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import METADATA_FILE, MetadataSpec

_WITHHELD = 0.2
"""The chance that training hides a field, so that the head learns what to make of any gap."""


class MetadataEncoder(Encoder):
    """Maps ``[case, field]`` codes to features: a number standardised or a category one-hot, and a gap's mark."""

    def __init__(self, spec: MetadataSpec) -> None:
        super().__init__()
        self.spec = spec
        sizes = (
            len(known) if field.categories else 1 for field, known in zip(spec.coding.fields, spec.known, strict=True)
        )
        self.width = sum(sizes) + len(spec.known)

    @property
    def prepare(self) -> MetadataCoding:
        return self.spec.coding

    def forward(self, codes: Tensor) -> Tensor:
        if self.training:
            codes = codes.masked_fill(torch.rand_like(codes) < _WITHHELD, torch.nan)
        features = []
        for at, (field, known) in enumerate(zip(self.spec.coding.fields, self.spec.known, strict=True)):
            code = codes[:, at : at + 1]
            if field.categories:
                marks = (code == codes.new_tensor(known)).float()
                features += [marks, 1 - marks.sum(dim=1, keepdim=True)]
            else:
                standard = ((code - field.centre) / field.scale).clamp(-REACH, REACH)
                features += [standard.masked_fill(code.isnan(), 0), code.isnan().float()]
        return torch.cat(features, dim=1)

    def encode(self, prepared: Tensor, views: range, runtime: Runtime) -> Tensor:
        return self(prepared)[:, None].expand(-1, len(views), -1)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.spec).encode()).hexdigest()

    def save(self, folder: Path) -> None:
        (folder / METADATA_FILE).write_bytes(self.spec.to_bytes())

    @staticmethod
    def load(folder: Stored) -> "MetadataEncoder":
        return MetadataEncoder(MetadataSpec.read(folder / METADATA_FILE))
