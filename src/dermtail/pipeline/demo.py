"""``dermtail demo``."""

from dataclasses import replace
from pathlib import Path

from dermtail.data.synthetic import write_synthetic
from dermtail.errors import DermtailError
from dermtail.files import INVENTORY, StrPath, new_folder
from dermtail.pipeline.evaluate import evaluate
from dermtail.pipeline.predict import predict
from dermtail.pipeline.scored_fusion import Result
from dermtail.pipeline.split import split
from dermtail.pipeline.train import train
from dermtail.progress import Progress, Step, silent

_LESIONS = 1500


def demo(out: StrPath = "dermtail-demo", *, progress: Progress = silent) -> Result:
    """Draw synthetic lesions, and then split, train, predict and evaluate, with no download.

    Args:
        out: The folder to write. An earlier demo is replaced.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.

    Returns:
        The model's scores, which say nothing about real skin.

    Raises:
        DermtailError: `out` holds other files, or can't be written.
    """
    out = Path(out)
    if (out / INVENTORY).exists() and not (out / "synthetic").is_dir():
        raise DermtailError(f"{out} holds a result that is not a demo. Give --out a new or empty folder.")
    with new_folder(out, overwrite=True) as draft:
        data = draft / "synthetic"
        images, labels, parts = data / "images", data / "labels.csv", draft / "split.csv"
        progress(Step("Drawing synthetic lesions", 0, 1))
        write_synthetic(data, _LESIONS)
        progress(Step("Drawing synthetic lesions", 1, 1))
        made = split(images, labels, out=parts)
        title = "Synthetic demo: drawn lesions, not real skin"
        result = train(images, labels, split=parts, recipe="demo", out=draft / "model", title=title, progress=progress)
        assert result is not None
        tested = [images / f"{made.labels.ids[row]}.jpg" for row in made.rows("test")]
        predict(result.model, tested, out=draft / "preds.csv", progress=progress)
        scores = evaluate(draft / "preds.csv", labels, split=parts)
    return replace(result, model=out / "model", test=scores)
