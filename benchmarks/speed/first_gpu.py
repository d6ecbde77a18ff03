"""A GPU's first half hour: the most valuable runs first. The same command goes on where it was stopped.

Each step's output goes to STEP.log, and steps.json has the seconds of those that ended well. A step that fails does not
stop the later ones, and is tried again next time.
"""

import contextlib
import json
import time

from benchmarks.runner import flags
from benchmarks.speed import training

SPEED = {"backbone": "efficientnet_b3", "size": 300, "batch": 128, "images": 10240, "workers": (4, 8, 16), "rounds": 1}


def main(run):
    def command(*arguments):
        return lambda: print(run.command(*arguments).result)

    def train(recipe):
        data = [run.ham / "images", "--labels", run.ham / "HAM10000_metadata.csv", "--json"]
        return command("train", *data, "--recipe", recipe, *flags(run.settings()), "--out", run.out / recipe)

    test, out = run.data / "isic2018-test/images", run.out / "standard.csv"
    steps = {
        "doctor": command("doctor"),
        "standard": train("standard"),
        "predictions": command("predict", run.out / "standard", test, "--isic", "--out", out),
        "speed": lambda: training.main(run, **training.QUICK | {"only": "alone$"} if run.quick else SPEED),
        "e2e-paper": train("e2e-paper"),
    }
    record, failed = run.out / "steps.json", []
    ended = json.loads(record.read_text()) if record.exists() else {}
    for name, step in steps.items():
        # A run that was stopped just after it wrote its model has no record yet.
        if name in ended or (run.out / name / "model.json").exists():
            continue
        start = time.monotonic()
        try:
            with (run.out / f"{name}.log").open("a") as log, contextlib.redirect_stdout(log):
                step()
        except SystemExit:
            failed.append(name)
            continue
        ended[name] = round(time.monotonic() - start)
        record.write_text(json.dumps(ended, indent=1))
        print(f"{name}: {ended[name]} s", flush=True)
    return f"These steps failed: {', '.join(failed)}." if failed else None
