"""Getting a backbone by its name, or from a model folder. Each library is imported only when it is used."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone
from dermtail.networks.spec import BackboneRequest, BackboneSpec, Origin

_MODULES = {"timm": "dermtail.networks.timm_backbone", "transformers": "dermtail.networks.hub_backbone"}


def create_backbone(request: BackboneRequest) -> Backbone:
    name, weights = request.name, request.weights
    library = _library_of(name)
    try:
        backbone: Backbone = library.create(request)
    except DermtailError:
        raise
    except Exception as error:  # The libraries and their HTTP client share no narrower base class.
        raise DermtailError(
            f"Cannot build the backbone '{name}' with the weights '{weights}': {first_line(error)} Check its name, its "
            "size and the network connection, or give a file with --set weights=FILE."
        ) from error
    return backbone


def load_backbone(spec: BackboneSpec, folder: Path) -> Backbone:
    """Read what ``Backbone.save`` wrote, with no network."""
    backbone: Backbone = import_module(_MODULES[spec.library]).load(spec, folder)
    return backbone


def origin_of(name: str, weights: str) -> Origin:
    if weights == "pretrained":
        return Origin("pretrained", _library_of(name).licence(name))
    return Origin("random" if weights == "random" else "file")


def _library_of(name: str) -> ModuleType:
    on_hub = ("/" in name and not name.startswith("timm/")) or (Path(name) / "config.json").is_file()
    return import_module(_MODULES["transformers" if on_hub else "timm"])


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:") + "."
