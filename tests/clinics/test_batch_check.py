import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import dermtail
from dermtail.data.labels.labels import Labels
from dermtail.data.synthetic import write_synthetic
from dermtail.explain.shift import fit_batch_reference
from dermtail.fusion.prevalence import estimate_mix


def test_a_new_mix_of_classes_never_counts_as_a_shift_and_a_new_camera_does():
    rng = np.random.default_rng(0)
    means, turn = rng.normal(size=(4, 30)), rng.normal(size=(30, 30))

    def draw(n, mix, shift=0):
        targets = rng.choice(4, n, p=mix)
        return (means[targets] + rng.normal(size=(n, 30)) + shift) @ turn, targets

    places, targets = draw(1000, [0.8, 0.1, 0.09, 0.01])
    labels = Labels(tuple(map(str, range(1000))), tuple("abcd"), targets, np.arange(1000), "lesion")
    reference, mixes = fit_batch_reference(places, labels), [*np.eye(4), *rng.dirichlet(np.ones(4), 30)]
    assert max(reference.shift(draw(n, mix)[0]) for mix in mixes for n in (20, 100, 5000)) < 1
    assert min(reference.shift(draw(100, [0.5, 0.3, 0.19, 0.01], 0.6 * rng.normal(size=30))[0]) for _ in range(30)) > 1


def test_the_estimated_mix_is_the_true_one_for_calibrated_probabilities():
    rng, assumed, mix = np.random.default_rng(0), np.array([0.8, 0.15, 0.05]), [0.2, 0.3, 0.5]
    evidence = 1.5 * (1.5 * np.eye(3)[rng.choice(3, 20_000, p=mix)] + rng.normal(size=(20_000, 3)))
    assert estimate_mix(softmax(evidence + np.log(assumed), axis=1), assumed) == pytest.approx(mix, abs=0.015)


@pytest.mark.parametrize("kind", ["frozen", "tuned"])
def test_predict_tells_a_new_clinic_from_new_lesions_of_one_class(kind, request, elsewhere, tmp_path, caplog):
    model = dermtail.load(request.getfixturevalue(kind).model)
    write_synthetic(tmp_path, lesions=200, seed=5, size=40)
    pale = pd.read_csv(tmp_path / "labels.csv").query("label == 'synthetic-pale'").image
    same = model.predict([tmp_path / f"images/{image}.jpg" for image in pale])
    assert (same.shifted, "dermtail adapt" in caplog.text) == (False, False)
    assert max(same.estimated_mix, key=same.estimated_mix.get) == "synthetic-pale"
    files = sorted(elsewhere.glob("images/*"))[:100]
    assert (model.predict(files).shifted, "dermtail adapt" in caplog.text) == (True, True)
    assert model.predict(files).estimated_mix is None
    assert model.predict(files, isic=True).shifted
    assert model.predict(files[:19]).shifted is None
