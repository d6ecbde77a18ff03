"""Getting a backbone by its name, or from a model folder. Each library is imported only when it is used."""

from importlib import import_module
from pathlib import Path

import torch

from dermtail.errors import DermtailError, first_line
from dermtail.networks.backbone import Backbone
from dermtail.networks.loading.registered import REGISTERED
from dermtail.networks.loading.repository import Repository, download_advice
from dermtail.networks.spec import BackboneRequest, BackboneSpec, Origin

_LOADERS = {"timm": "from_timm", "transformers": "from_transformers", "registered": "registered"}


def create_backbone(request: BackboneRequest) -> Backbone:
    name, weights = request.name, request.weights
    try:
        backbone = _created(request)
    except DermtailError:
        raise
    except Exception as error:  # The libraries and their HTTP client share no narrower base class.
        if advice := download_advice(error):
            raise DermtailError(f"Cannot get the backbone '{name}'. {advice}") from error
        raise DermtailError(
            f"Cannot build the backbone '{name}' with the weights '{weights}': {first_line(error)} Check that its "
            "size, layers and weights suit it. If it can't be had, run it elsewhere, and train on its embeddings."
        ) from error
    if weights != "pretrained":
        backbone.origin = Origin("random" if weights == "random" else "file")
    _refuse_if_unsteady(backbone)
    return backbone


def load_backbone(spec: BackboneSpec, folder: Path) -> Backbone:
    """Read what ``Backbone.save`` wrote, with no network."""
    backbone: Backbone = import_module(f"{__package__}.{_LOADERS[spec.library]}").load(spec, folder)
    return backbone


def _created(request: BackboneRequest) -> Backbone:
    if request.name in REGISTERED:
        return REGISTERED[request.name].create(request)
    if request.name.lower() == "panderm":
        from dermtail.networks.loading import panderm

        return panderm.create(request)
    repository = Repository.named(request.name)
    if repository is None or request.name.startswith("timm/"):
        from dermtail.networks.loading import from_timm

        if repository is None or from_timm.is_built_in(request.name):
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
