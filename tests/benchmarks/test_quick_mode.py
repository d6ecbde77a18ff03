import os
import re
from pathlib import Path

import pytest

from benchmarks.__main__ import main, names
from benchmarks.runner import Run
from benchmarks.scale.namespaces import can_make_hosts

ROOT = Path(__file__).parents[2]
PRINTED = {
    "accuracy/by_time": r"timm-best \{'minutes'",
    "accuracy/ingredients": r"\| final-output \| 0\.\d+ .* small-112 \| [-+]0",
    "agreement/damage": r"1 (the same result|refused)",
    "agreement/routes": r"(\| \w+ \| \d\.\de(-0[5-9]|-1\d|\+00) \| 0 \| 0 \|\n){2}",
    "checks/copies": r"100.0% of 10 copies",
    "checks/heat_maps": r"\| frozen-resnet18 \| \d+ \| \d",
    "checks/near_duplicates": r"28 pairs share(.|\n)*\| Again \| 0 \|",
    "checks/real_heat_maps": r"\| A centred blob \| 100% \| \d+% \|",
    "checks/suspect_labels": r"dermtail +0\.0",
    "checks/unfamiliar": r"\| Blank frames \| 1 \|",
    "clinics/adapting": r"gain in its own report +NaN +-?\d",
    "clinics/carry_over": r"\| least-telling-half \| 0\.",
    "clinics/new_clinic": r"\| MILK10k, own prevalence \| 20 \| 2 \|",
    "clinics/threshold": r"\| 60 \| 1 \| 0 \| 95\.0% \|",
    "clinics/triage": r"\nadapted +\d(.|\n)*\nchoose +\d",
    "fusion/decisions": r"B auto: \d",
    "fusion/rules": r"\| auto \(B\) \| \d+ \|",
    "generalisation/heads": r"control +older +12 +0\.",
    "generalisation/mistakes": r"\| Least pigmented third \| \d(.|\n)*\| Enlarged from 168 pixels \| \d",
    "generalisation/recipes": r"quick +older +True +12 +0\.",
    "intervals/coverage": r"\| macro F1 \| \d",
    "lesions/macro_f1": r"\| --cost macro-f1 \| 0\.",
    "lesions/pooling": r"\| With age, sex and site \| 0\.",
    "scale/hosts": r"Served directly.*: yes(.|\n)*killed.*: yes(.|\n)*link cut.*: yes",
    "scale/peers": r"\| with_pipeline \| 2 \|.*\n\| with_timm \| 2 \|",
    "speed/first_gpu": r"e2e-paper: \d+ s",
    "speed/first_run": r'"second_run_seconds": \d',
    "speed/many_classes": r"fresh rows: total cost \d",
    "speed/many_images": r"12 images, audit: \d",
    "speed/predicting": r"resnet18, 4 images: \d",
    "speed/scoring": r"7 classes, 200 rows: \d",
    "speed/serving": r"explain=True: \d+ answers",
    "speed/sweep": r"auto, geometric: \d",
    "speed/training": r"times the tuned script's",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", names())
def test_a_benchmark_runs_to_its_figures(name, tmp_path_factory, capsys):
    if name == "scale/hosts" and not (os.environ.get("DERMTAIL_HOSTS") and can_make_hosts()):
        pytest.skip("Three hosts take over a minute, network namespaces, and DERMTAIL_HOSTS=1.")
    assert not main([name, "--quick", "--work", str(tmp_path_factory.getbasetemp() / "benchmarks")])
    assert re.search(PRINTED[name], capsys.readouterr().out)


def test_a_full_run_measures_in_another_process(tmp_path):
    watched = []
    usage = Run("any", None, tmp_path, quick=False).apart(os.getpid, watch=watched.append)
    assert usage.result == watched[0].pid != os.getpid()
    assert usage.processor > 0 < usage.gib


def test_the_manual_gives_a_command_for_each_benchmark_and_for_no_other():
    text = "".join(
        file.read_text("utf-8") for folder in ("docs", "benchmarks") for file in ROOT.glob(f"{folder}/**/*.md")
    )
    rows = re.findall(r"^\| \[?`(\w+)`", (ROOT / "benchmarks/speed.md").read_text("utf-8"), re.M)
    assert {*re.findall(r"python -m benchmarks (\w+/\w+)", text), *(f"speed/{row}" for row in rows)} == set(names())
