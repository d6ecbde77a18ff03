import errno
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from dermtail import DermtailError, workdir

POOL = ["--set", "method=['lf', 'focal', 'ldam']", "--set", "epochs=2"]


@pytest.mark.slow
def test_two_runs_cannot_write_one_folder(few, victim, tmp_path):
    command = ["train", *few, "--out", tmp_path / "model"]
    first = victim(tmp_path, command, "pause", 1)
    assert first.pipe.recv() == "paused"
    for options in ([], ["--overwrite"]):
        status, said = victim(tmp_path, [*command, *options]).end()
        assert status == 2
        assert "Another run is writing" in said
    first.pipe.send("go on")
    assert first.end()[0] == 0


@pytest.mark.slow
def test_the_jobs_of_an_array_share_a_cache_and_give_one_runs_model(few, victim, run, learned, tmp_path):
    jobs = [
        victim(tmp_path, ["train", *few, *POOL, "--out", tmp_path / "array", "--member", k]) for k in (1, 2, "ldam")
    ]
    statuses, said = zip(*(job.end() for job in jobs), strict=True)
    assert statuses == (0, 0, 0), said
    assert sum(len(np.load(file)) for file in tmp_path.glob("cache/pixels-*/*.npy")) == len(list(few[0].iterdir()))
    assert not (tmp_path / "array.unfinished").exists()
    run("train", *few, *POOL, "--out", tmp_path / "whole")
    assert learned(tmp_path / "array") == learned(tmp_path / "whole")


@pytest.mark.parametrize("step", ["write_text", "lock"])
def test_a_job_gets_its_turn_while_another_clears_the_folder_away(step, tmp_path, monkeypatch):
    folder, failures = workdir.WorkDir(tmp_path / "model"), [FileNotFoundError()]
    owner, name = (Path, step) if step == "write_text" else (workdir.FileLock, "acquire")
    own = getattr(owner, name)

    def cleared_first(*arguments, **options):
        if failures:
            shutil.rmtree(folder.root)
            raise failures.pop()
        return own(*arguments, **options)

    monkeypatch.setattr(owner, name, cleared_first)
    with folder.held(1):
        assert (folder.root / "locks").is_dir()
    assert (failures, folder.root.exists()) == ([], False)


def test_a_file_system_without_locks_is_refused(tmp_path):
    with (
        mock.patch("fcntl.flock", side_effect=OSError(errno.ENOSYS, "Function not implemented")),
        pytest.raises(DermtailError, match="has no locks"),
        workdir.WorkDir(tmp_path / "model").held(),
    ):
        pass


def test_a_member_alone_leaves_the_model_to_the_last(few, run, tmp_path):
    command = ["train", *few, *POOL, "--out", tmp_path / "model"]
    status, _, said = run(*command, "--member", "2")
    assert (status, (tmp_path / "model").exists()) == (0, False)
    assert "focal is trained" in said
    assert "from 1 to 3" in run(*command, "--member", "0")[2]
    assert "Members finished: 1; partly trained: 0." in run(*command)[2]


def test_the_cache_is_located_and_cleared_of_its_own_files_only(few, run, write, tmp_path, monkeypatch):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "cache"))
    own = write("mine", "cache/my-notes/notes.txt")
    run("train", *few, "--set", "epochs=1", "--out", tmp_path / "model")
    use = json.loads(run("cache", "--json")[1])
    assert use["folder"] == str(tmp_path / "cache")
    assert 1 <= use["sizes"]["pixels"] / (len(list(few[0].iterdir())) * 32 * 32 * 3) < 1.05
    assert run("cache", "--clear")[0] == 0
    assert list((tmp_path / "cache").rglob("*")) == [own.parent, own]
