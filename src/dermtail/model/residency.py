"""Which of a model's members are loaded for a prediction, and whether they all fit at once."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dermtail import notes
from dermtail.files import in_gib, size_of
from dermtail.model.manifest import Layout, Manifest, judges_of
from dermtail.networks.runtime import PLAIN_CPU, Runtime
from dermtail.networks.spec import NetworkEntry

_SHARE_FOR_WEIGHTS = 0.6

Entries = Mapping[str, NetworkEntry]


@dataclass(frozen=True)
class Residency:
    """The ``resident`` members stay loaded. Each group of the ``visiting`` ones is loaded anew for each batch."""

    resident: Entries
    visiting: list[Entries]


def residency(root: Path, manifest: Manifest, runtime: Runtime) -> Residency:
    """A member whose weight is zero is in neither, unless it tells the unfamiliar images."""
    checking = set(judges_of(manifest.members).values())
    counted = manifest.weighted_members()
    needed = {name: entry for name, entry in manifest.members.items() if name in counted or name in checking}
    trunks: dict[Path, dict[str, NetworkEntry]] = defaultdict(dict)
    for name, entry in needed.items():
        shared = entry.frozen and entry.backbone
        trunks[Layout(root).backbone(shared) if shared else Layout(root).member(name)][name] = entry
    size = sum(map(size_of, trunks))
    room = min(runtime.free_memory(), PLAIN_CPU.free_memory())  # They pass through the host.
    if size <= _SHARE_FOR_WEIGHTS * room:
        return Residency(needed, [])
    staying = checking | {name for modality in manifest.cases.modalities for name in manifest.explainers(modality)}
    if visiting := [own for own in trunks.values() if not staying & own.keys()]:
        notes.warn(
            f"The networks take {in_gib(size)}, and there is {in_gib(room)} of memory, so most are loaded in turn for "
            "each batch. That is slow for a few images at a time, as in the server or with heat maps."
        )
    resident = {name: entry for name, entry in needed.items() if not any(name in own for own in visiting)}
    return Residency(resident, list(visiting))
