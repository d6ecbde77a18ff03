import json

import pytest


@pytest.mark.slow
def test_no_tensor_is_left_on_the_host_and_one_that_is_gets_caught(few, run_program, tmp_path):
    run_program("pretend.py", LESIONS=few[0].parent, OUT=tmp_path)
    found = json.loads((tmp_path / "found.json").read_text())
    assert max(found["tuned"], found["frozen"]) < 1e-4
    assert "on the same device" in found["planted"]
