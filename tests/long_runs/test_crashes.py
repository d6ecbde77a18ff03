import signal

import numpy as np
import pytest

METHODS = ["--set", "method=['lf-lc', 'bag-of-tricks', 'crt', 'tau-norm']"]
AVERAGED = ["--set", "ema_decay=0.9"]
ENDINGS = {"SIGKILL": -signal.SIGKILL, "SIGINT": 130, "full disk": 2}


@pytest.mark.parametrize(
    "options",
    [METHODS, ["--set", "frozen=true", "--set", "folds=2", "--set", "views=2", "--set", "seed=[0, 1]", *AVERAGED]],
    ids=["fine-tuned", "frozen"],
)
@pytest.mark.slow
def test_a_run_that_is_stopped_again_and_again_ends_like_an_unbroken_one(few, victim, learned, tmp_path, options):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert victim(whole, ["train", *few, *options, "--out", whole / "model"]).end()[0] == 0
    rng, suffered = np.random.default_rng(0), []
    while not (broken / "model").exists():
        fate, moment = list(ENDINGS)[len(suffered) % 3], int(rng.integers(2, 12 + len(suffered) ** 2 // 6))
        status, said = victim(broken, ["train", *few, *options, "--out", broken / "model"], fate, moment).end()
        assert status in (0, ENDINGS[fate]), (fate, moment, said)
        assert status != 2 or "Free some space" in said
        assert len(suffered) < 60, "The run makes no headway."
        suffered.append(fate)
    assert len(suffered) > 12
    assert learned(broken / "model") == learned(whole / "model")
