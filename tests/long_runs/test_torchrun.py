import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

# The first member has no dropout, augmentation or batch normalisation, so two processes must take the steps of one.
MEMBERS = """
[[members]]
method = "lf-lc"
frozen = true
dropout = 0
optimizer = "sgd"
keep = "last"

[[members]]
method = ["bag-of-tricks", "crt"]
"""


@pytest.mark.slow
def test_two_processes_train_one_network_and_count_each_image_once(few, run, run_program, write, tmp_path):
    table = pd.read_csv(few[2])
    alone = table.drop_duplicates("lesion_id", keep=False)
    val = pd.concat([alone.drop_duplicates("label"), alone[::-1]]).image.unique()[:5]
    table.assign(split=table.image.isin(val).map({True: "val", False: "train"})).to_csv(tmp_path / "split.csv")
    command = ["train", *few[:3], "--device", "cpu", "--split", tmp_path / "split.csv"]
    command += ["--recipe", write(few[4].read_text() + MEMBERS, "recipe.toml")]
    said = run_program("torchrun.py", ARGUMENTS=list(map(str, [*command, "--out", tmp_path / "two"])))
    assert said.count("cpu, float32, 2 processes: 3") == 1
    assert run(*command, "--out", tmp_path / "one")[0] == 0
    one, two = (tmp_path / name / "members" / "lf-lc" for name in ("one", "two"))
    torch.testing.assert_close(*(load_file(each / "fold-1" / "head.safetensors") for each in (one, two)))
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / f"{name}.records/members/lf-lc/held_out.csv") for name in ("one", "two")), atol=1e-5
    )
    predicted = [sorted(pd.read_csv(file).image) for file in tmp_path.glob("two.records/members/*/held_out.csv")]
    assert predicted == [sorted(val)] * 3
