"""Long-tailed, cost-aware skin-lesion classification. For research; not a medical device.

Each name is imported when it is first used, so that scoring tables never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dermtail.cli.bars import progress_bars
    from dermtail.data.cases.inputs import Case
    from dermtail.data.embeddings import Embeddings
    from dermtail.errors import DermtailError
    from dermtail.model.model import Model, load
    from dermtail.networks.loading.registered import add_backbone
    from dermtail.pipeline.adapt import adapt
    from dermtail.pipeline.audit import audit
    from dermtail.pipeline.cache import cache
    from dermtail.pipeline.compare import compare
    from dermtail.pipeline.costs import costs
    from dermtail.pipeline.demo import demo
    from dermtail.pipeline.doctor import doctor
    from dermtail.pipeline.download import download
    from dermtail.pipeline.embed import embed
    from dermtail.pipeline.evaluate import evaluate
    from dermtail.pipeline.export import export
    from dermtail.pipeline.fuse import fuse
    from dermtail.pipeline.plan import plan
    from dermtail.pipeline.predict import predict
    from dermtail.pipeline.split import split
    from dermtail.pipeline.synthesize import synthesize
    from dermtail.pipeline.train import train
    from dermtail.predictions.table import Predictions
    from dermtail.studies.fusion import study_fusion
    from dermtail.studies.long_tail import study_ablation, study_leakage, study_long_tail
    from dermtail.studies.sources import study_sources
    from dermtail.training.methods import add_method
    from dermtail.web.server import serve

__all__ = [
    "Case",
    "DermtailError",
    "Embeddings",
    "Model",
    "Predictions",
    "adapt",
    "add_backbone",
    "add_method",
    "audit",
    "cache",
    "compare",
    "costs",
    "demo",
    "doctor",
    "download",
    "embed",
    "evaluate",
    "export",
    "fuse",
    "load",
    "plan",
    "predict",
    "progress_bars",
    "serve",
    "split",
    "study_ablation",
    "study_fusion",
    "study_leakage",
    "study_long_tail",
    "study_sources",
    "synthesize",
    "train",
]

_HOMES = {
    "Case": "data.cases.inputs",
    "DermtailError": "errors",
    "Embeddings": "data.embeddings",
    "Model": "model.model",
    "Predictions": "predictions.table",
    "add_backbone": "networks.loading.registered",
    "add_method": "training.methods",
    "load": "model.model",
    "progress_bars": "cli.bars",
    "serve": "web.server",
    "study_ablation": "studies.long_tail",
    "study_fusion": "studies.fusion",
    "study_leakage": "studies.long_tail",
    "study_long_tail": "studies.long_tail",
    "study_sources": "studies.sources",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'dermtail' has no attribute {name!r}")
    return getattr(import_module(f"dermtail.{_HOMES.get(name, f'pipeline.{name}')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
