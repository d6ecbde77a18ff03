"""``dermtail embed``."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from dermtail import notes
from dermtail.cluster import on_cluster
from dermtail.data.cases.inputs import Inputs, as_list
from dermtail.data.embeddings import MADE_BY, MOST_TEXT_BYTES, Embeddings, read_embeddings
from dermtail.errors import DermtailError, UnreachableError, listing
from dermtail.files import StrPath, check_out_file, in_units
from dermtail.journal import journal_for
from dermtail.model.embedding import Embedder
from dermtail.model.model import Model, ModelInput, folder_of
from dermtail.model.places import NoModelError, is_model
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import PLAIN_CPU, choose_runtime
from dermtail.progress import Progress, silent
from dermtail.training.recipe import validated
from dermtail.training.settings import MemberSettings

_KEYS = ("weights", "weights_prefix", "layers", "spaced_layers", "summaries", "size", "colour", "framing", "views")


@notes.gathering()
def embed(
    model: ModelInput,
    inputs: Inputs,
    *,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str | None = None,
    ray: str | None = None,
    progress: Progress = silent,
) -> Embeddings:
    """Compute each image's features, as a table that `train`, `adapt` and `predict` take in place of images.

    Args:
        model: A model folder, a loaded model, or a backbone's name.
        inputs: Image files, folders, PIL images or arrays, or a dictionary of those by id.
        out: The `.npz` or `.csv` file to write, if any. Only an earlier output of `embed` is replaced. If the run
            is stopped, the same call resumes it.
        settings: For a backbone, the recipe keys that shape its features. Colours are not corrected unless `colour`
            asks.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        precision: `"auto"` (16 bits where that is fast), `"float32"` or `"float16"`. By default, as a model was
            trained, and `"auto"` for a backbone.
        ray: The address of a Ray cluster, such as `"auto"`, whose workers then run the backbone on the images.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

    Returns:
        The ids and their features. An unreadable image has no row, and is listed in `failures`.

    Raises:
        DermtailError: The model or the backbone can't be loaded, a setting doesn't apply, or `out` is taken.

    Example:
        ```python
        embeddings = dermtail.embed("model", "new-images", out="new.npz")
        print(embeddings.values.shape)
        ```
    """
    if out is not None:
        if Path(out).suffix.lower() not in (".npz", ".csv"):
            raise DermtailError(f"Embeddings are written as .npz or as .csv. Give {out} one of these endings.")
        check_out_file(Path(out), "an earlier output of this command", _is_ours)
    folder, own = None, "cpu" if ray else device
    if isinstance(model, Model) or is_model(model):
        with suppress(NoModelError, UnreachableError):  # A backbone's name may begin with hf-hub: too.
            folder = folder_of(model, own, precision)
    if folder and settings:
        raise DermtailError("A model's settings are fixed. Leave out --set, or name a backbone.")
    embedder = folder.embedder if folder else _of_backbone(str(model), settings or {}, own, precision or "auto")
    with on_cluster(ray, device), journal_for(out) as journal:
        embeddings = embedder.embed(as_list(inputs), progress, True, journal)
        if out is not None:
            embeddings.write(out)
    if out is not None and Path(out).suffix.lower() == ".csv" and Path(out).stat().st_size > MOST_TEXT_BYTES:
        notes.warn(f"dermtail reads embeddings as text only up to {in_units(MOST_TEXT_BYTES)}. Prefer .npz.")
    return embeddings


def _of_backbone(name: str, settings: Mapping[str, Any], device: str, precision: str) -> Embedder:
    if others := [key for key in settings if key not in _KEYS]:
        raise DermtailError(f"--set {others[0]} has no part in an embedding. Choose from: {listing(_KEYS)}.")
    member = validated(MemberSettings, {"backbone": name, "frozen": True, "colour": "none", **settings}, "--set")
    runtime = choose_runtime(device, precision)
    with PLAIN_CPU.seeded(member.seed):
        return Embedder.of(create_backbone(member.backbone_request()), member.views, runtime)


def _is_ours(path: Path) -> bool:
    """A table that doesn't name its maker, or has any other column, such as labels, is somebody's own work."""
    with notes.gathering(quiet=True):
        embeddings, others = read_embeddings(path)
    if path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            if set(arrays) != {"image", "embedding", MADE_BY}:
                return False
    return bool(embeddings.made_by) and others.columns == ["image"]
