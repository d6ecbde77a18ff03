import pytest

FROZEN = {"frozen": True, "folds": 2, "hidden": 32, "layers": [2, 4], "method": "logit-adjustment", "epochs": 8}


@pytest.fixture(scope="session")
def quickly():
    return FROZEN


@pytest.fixture(scope="session")
def sources(lesions, elsewhere, tmp_path_factory):
    """Two sources whose ids collide. The second never records the red class."""
    file = tmp_path_factory.mktemp("sources") / "sources.toml"
    file.write_text(f"""
[[sources]]
name = "home"
images = '{lesions / "images"}'
labels = '{lesions / "labels.csv"}'

[[sources]]
name = "away"
images = '{elsewhere / "images"}'
labels = ['{elsewhere / "own-names.csv"}']
where = "ward=east"
map = {{ light = "synthetic-pale" }}
drop = "synthetic-red"
""")
    return file
