import os
from unittest import mock

import pytest

from dermtail import DermtailError, files
from dermtail.files import new_file, new_folder


def make(folder, text, overwrite=False):
    with new_folder(folder, overwrite) as draft:
        (draft / "inner").mkdir()
        (draft / "inner/a.txt").write_text(text)


def test_a_failed_write_leaves_what_was_there(tmp_path):
    make(tmp_path / "out", "old")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "out", True), new_file(tmp_path / "b.txt") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert sorted(tmp_path.rglob("*")) == before


def test_overwrite_replaces_only_what_dermtail_wrote(tmp_path):
    make(out := tmp_path / "out", "old")
    with pytest.raises(DermtailError, match="--overwrite"):
        make(out, "new")
    make(out, "new", overwrite=True)
    (out / "inner/notes.txt").write_text("mine")
    with pytest.raises(DermtailError, match=r"inner/notes\.txt"):
        make(out, "newer", overwrite=True)
    assert (out / "inner/a.txt").read_text() == "new"


def test_a_folder_taken_during_the_run_loses_neither_side(tmp_path):
    with pytest.raises(DermtailError, match="was left in"), new_folder(tmp_path / "out", False) as draft:
        (draft / "ours.txt").touch()
        (tmp_path / "out").mkdir()
        (tmp_path / "out/theirs.txt").touch()
    assert {file.name for file in tmp_path.rglob("*.txt")} == {"ours.txt", "theirs.txt"}


def test_another_machines_drafts_are_swept_only_when_old(tmp_path):
    with mock.patch("platform.node", return_value="another"):
        live, old = (files._draft_of(tmp_path / name) for name in ("live", "old"))
    for draft in (live, old, files._draft_of(tmp_path / "own")):
        draft.touch()
    os.utime(old, (0, 0))
    files.remove_drafts(tmp_path)
    assert list(tmp_path.iterdir()) == [live]


def test_what_a_killed_run_left_of_an_output_goes_when_it_is_written_again(tmp_path):
    left = [files._draft_of(tmp_path / name) for name in ("model", "e[1].npz", "other")]
    for draft in left:
        draft.write_text("patients' data")
    files.check_out_file(tmp_path / "e[1].npz", "an output", lambda _: True)
    with files.new_folder(tmp_path / "model", overwrite=False):
        pass
    assert [draft.exists() for draft in left] == [False, False, True]
