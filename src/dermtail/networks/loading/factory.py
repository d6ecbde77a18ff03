"""Getting a backbone by its name, or from a model folder. Each library is imported only when it is used."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from pydantic import TypeAdapter

from dermtail import notes
from dermtail.checksums import Stored
from dermtail.errors import DermtailError, first_line, listing
from dermtail.networks.backbone import Backbone
from dermtail.networks.loading import dinov2
from dermtail.networks.loading.registered import REGISTERED
from dermtail.networks.spec import WITHOUT_PROBE, BackboneRequest, BackboneSpec, LesionProbe, Origin, unpinned
from dermtail.networks.weights import require_weights

if TYPE_CHECKING:
    from dermtail.networks.loading.repository import Repository

PROBES = Path(__file__).with_name("lesion-probes.json")
_LOADERS = {"timm": "from_timm", "transformers": "from_transformers", "registered": "registered"}


def create_backbone(request: BackboneRequest) -> Backbone:
    with _explained(request):
        backbone = _created(request)
        if request.spaced_layers and not request.layers:
            backbone = _spaced(backbone, request.spaced_layers)
        if WITHOUT_PROBE.keys() & request.summaries:
            backbone = _pooling_by_lesion(backbone, request)
    if request.weights != "pretrained":
        backbone.origin = Origin("random" if request.weights == "random" else "file")
    _refuse_if_unsteady(backbone)
    return backbone


def create_without_weights(request: BackboneRequest) -> Backbone:
    """The same architecture, with no download of weights."""
    is_at_hand = request.name in REGISTERED or request.weights != "pretrained"
    with _explained(request):
        return _created(request if is_at_hand else replace(request, weights="random"))


def check_backbone(request: BackboneRequest) -> None:
    """Refuse a name or a file of weights that does not exist, without building anything."""
    if request.weights not in ("pretrained", "random"):
        require_weights(Path(request.weights))
    if request.name in REGISTERED:
        return
    from dermtail.networks.loading import from_timm, panderm

    with _explained(request):
        if request.name.lower() == "panderm":
            panderm.require_checkpoint(request)
        elif repository := _repository_of(request.name):
            repository.configuration()
        else:
            from_timm.built_in(request.name)


def load_backbone(spec: BackboneSpec, folder: Stored) -> Backbone:
    """Read what ``Backbone.save`` wrote, with no network."""
    if spec.library == "transformers" and (own := dinov2.load(spec, folder)):
        return own
    backbone: Backbone = import_module(f"{__package__}.{_LOADERS[spec.library]}").load(spec, folder)
    return backbone


def _created(request: BackboneRequest) -> Backbone:
    request = replace(request, summaries=tuple(WITHOUT_PROBE.get(each, each) for each in request.summaries))
    if request.name in REGISTERED:
        return REGISTERED[request.name].create(request)
    if request.name.lower() == "panderm":
        from dermtail.networks.loading import panderm

        return panderm.create(request)
    if (repository := _repository_of(request.name)) is None:
        from dermtail.networks.loading import from_timm

        return from_timm.create(request)
    configuration = repository.configuration()
    if "architecture" in configuration:
        from dermtail.networks.loading import from_timm

        return from_timm.create_from(repository, configuration, request)
    if "model_cfg" in configuration:
        from dermtail.networks.loading import open_clip

        return open_clip.create(repository, configuration, request)
    from dermtail.networks.loading import from_transformers

    return from_transformers.create(repository, request)


def _spaced(backbone: Backbone, count: int) -> Backbone:
    if not (depth := backbone.depth):
        notes.remark(f"{backbone.spec.name} does not list its blocks, so its final output is read.", public=True)
        return backbone
    layers = tuple(sorted({math.ceil(depth * at / count) for at in range(1, count + 1)}))
    notes.remark(f"{backbone.spec.name} is read at the blocks {listing(layers, count)} of {depth}.", public=True)
    return backbone.reading(layers=layers)


def _pooling_by_lesion(backbone: Backbone, request: BackboneRequest) -> Backbone:
    probes = TypeAdapter(dict[str, LesionProbe]).validate_json(PROBES.read_bytes())
    probe = backbone.spec.lesion_probe or probes.get(unpinned(request.name))
    probe = probe if request.weights == "pretrained" else None
    if probe and {*probe.layers} <= {*backbone.spec.layers}:
        notes.remark(
            f"The lesion probe of {backbone.spec.name} was {probe.credit}. "
            "--set summaries=mean,centre,spread goes without it.",
            public=True,
        )
        return backbone.reading(summaries=request.summaries, lesion_probe=probe)
    known = listing(f"{name} read at the blocks {listing(each.layers)}" for name, each in probes.items())
    notes.remark(
        f"The features of {backbone.spec.name} are pooled over the image's centre. Pooling by the lesion takes the "
        f"pretrained {known}.",
        public=True,
    )
    return backbone


def _repository_of(name: str) -> "Repository | None":
    """``None`` for one of timm's own."""
    from dermtail.networks.loading.repository import Repository

    if name.startswith("timm/"):
        from dermtail.networks.loading import from_timm

        if from_timm.is_built_in(name):
            return None
    return Repository.named(name)


@contextmanager
def _explained(request: BackboneRequest) -> Iterator[None]:
    from dermtail.networks.loading.repository import download_error

    try:
        yield
    except DermtailError:
        raise
    except Exception as error:  # The libraries and their HTTP client share no narrower base class.
        offline = "give a folder, or a file with --set weights=FILE"
        raise download_error(f"the backbone '{request.name}'", error, offline) or DermtailError(
            f"Cannot build the backbone '{request.name}' with the weights '{request.weights}': {first_line(error)} "
            "Check that its size, layers and weights suit it. If it can't be had, train on its embeddings."
        ) from error


def _refuse_if_unsteady(backbone: Backbone) -> None:
    """Its cached features would be one draw, and every prediction another."""
    first, second = backbone.probe(), backbone.probe()
    if not first.isfinite().all():
        raise DermtailError(f"The features of {backbone.spec.name} are not numbers. Check its weights.")
    if not torch.allclose(first, second, rtol=1e-4, atol=1e-4 * float(first.abs().mean())):
        raise DermtailError(
            f"{backbone.spec.name} gives other features at each pass over one image, even in evaluation mode. "
            "Turn off its masking, noise or dropout, or choose another backbone."
        )
