import re
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import dermtail


def test_each_result_shows_itself_as_tables(pool, fused, lesions, tmp_path):
    first, truth = pool / "test/first.csv", pd.read_csv(pool / "truth.csv").query("split == 'test'")
    scores, predictions = dermtail.evaluate(first, truth), dermtail.predict(fused.model, pool / "test")
    accuracy = f"{(pd.read_csv(first, index_col=0).idxmax(axis=1).to_numpy() == truth.label).mean():.3f}"
    shown = [
        (scores, accuracy),
        (dermtail.compare([first, pool / "test/second.csv"], truth), accuracy),
        (fused, "Validation, 1,500 images"),
        (predictions, "3,000 images"),
        (dermtail.load(fused.model), "3 members"),
        (dermtail.adapt(fused.model, pool / "test", truth[:100], out=tmp_path / "local"), "Before"),
        (dermtail.split(labels=truth), "No lesion is in two sets"),
        (dermtail.audit(labels=truth), "Lesions with two labels"),
        (dermtail.plan(lesions / "images", lesions / "labels.csv", recipe="quick"), "logit-adjustment"),
    ]
    for result, text in shown:
        html = result._repr_html_()
        assert "<table" in html
        assert text in html
        assert len(html) < 20_000
        assert len(repr(result)) < 300
    assert (
        scores.to_frame().loc["per_class.MEL.sensitivity"].tolist()
        == [*vars(scores.per_class["MEL"].sensitivity).values()][:3]
    )
    for (result, _), (first, second, gap) in (
        (shown[1], ("first", "second", "second − first")),
        (shown[5], ("before", "after", "difference")),
    ):
        row = result.to_frame().loc["accuracy"]
        assert row[gap, "value"] == pytest.approx(row[second, "value"] - row[first, "value"])


def test_users_text_stays_text():
    classes = ["<script>a</script>", "b"]
    table = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], pd.Index(["<i>", "y"], name="image"), classes)
    scores = dermtail.evaluate(table, pd.Series(classes, table.index, name="label"))
    for result in (scores, dermtail.Predictions(tuple(table.index), tuple(classes), table.to_numpy())):
        assert "&lt;script&gt;" in result._repr_html_()
        assert not re.search("<script|<i>", result._repr_html_())


@pytest.fixture(scope="module")
def reported(train_tiny, tmp_path_factory):
    steps, settings = [], {"frozen": True, "folds": 2, "epochs": 3, "method": ["crt", "tau-norm"], "refit_epochs": 2}
    return train_tiny(tmp_path_factory.mktemp("reported") / "model", settings, progress=steps.append).model, steps


def test_the_callback_gets_each_epoch_of_the_history(reported):
    model, steps = reported
    epochs = pd.DataFrame([vars(step.epoch) for step in steps if step.epoch])
    for (member, fold), own in epochs.groupby(["member", "fold"]):
        history = pd.read_csv(model / f"members/{member}/fold-{fold}/history.csv").drop(columns="kept")
        history = history[3:] if member == "tau-norm" else history  # Its first epochs are those of crt.
        found = own.rename(columns={"number": "epoch"})[history.columns]
        pd.testing.assert_frame_equal(found.reset_index(drop=True), history.reset_index(drop=True))
    assert len(epochs) == 2 * (3 + 2 + 1)
    assert [step.done == step.total for step in steps if step.task == "Training"].count(True) == 1


def test_the_manuals_loggers_get_every_figure(reported):
    manual = (Path(__file__).parents[2] / "docs/guides/python.md").read_text(encoding="utf-8")
    writer, mlflow = mock.Mock(), mock.Mock()
    callbacks = {"writer": writer, "mlflow": mlflow}
    for code in re.findall(r"^def to_\w+\(step\):\n(?:    .*\n)+", manual, re.MULTILINE):
        exec(code, callbacks)
    for step in reported[1]:
        callbacks["to_tensorboard"](step)
        callbacks["to_mlflow"](step)
    first = next(step.epoch for step in reported[1] if step.epoch)
    assert writer.add_scalar.call_count == 4 * mlflow.log_metrics.call_count == 48
    writer.add_scalar.assert_any_call("crt/fold-1/loss", first.loss, 1)
    assert mlflow.log_metrics.call_args_list[0].args[0]["crt/fold-1/loss"] == first.loss
