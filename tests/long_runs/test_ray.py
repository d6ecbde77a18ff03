import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest
from torch import nn

import dermtail
from dermtail.cluster import Cluster
from dermtail.extraction import Extractor
from dermtail.networks.runtime import PLAIN_CPU
from dermtail.progress import silent
from dermtail.training.methods import METHODS


@pytest.fixture(scope="module")
def ray():
    """Ray reads this variable once, when it is imported. On any system, it keeps Ray to the loopback address."""
    with mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"):
        ray = import_module("ray")
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Something imported Ray before this fixture."
        yield ray


@pytest.fixture(scope="module")
def address(ray):
    """A real cluster of one node and one core, on the loopback address, that contacts nothing else."""
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")  # Or a busy machine starves the workers.
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        # Without this file, the head asks the clouds' metadata services where it is, even with the statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--disable-usage-stats", "--include-dashboard=false"]
        command += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=100000000", f"--temp-dir={home}"]
        environment = os.environ | {"HOME": home, "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                yield f"127.0.0.1:{port}"
            finally:
                head.terminate()
                head.communicate(timeout=120)


@pytest.fixture
def mortal(tmp_path):
    """The method `mortal` is cross-entropy. It logs its process at each step, and kills a worker at the 12th."""
    log, driver = tmp_path / "steps.log", os.getpid()

    class Mortal(nn.CrossEntropyLoss):
        def forward(self, logits, target):
            with log.open("a") as stream:
                stream.write(f"{os.getpid()}\n")
            if os.getpid() != driver and len(log.read_text().split()) == 12:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().forward(logits, target)

    dermtail.add_method("mortal", lambda counts: Mortal())
    yield log
    del METHODS["mortal"]


@pytest.mark.slow
def test_a_command_connects_and_leaves(few, run, ray, address):
    assert run("train", *few, "--dry-run", "--ray", address)[0] == 0
    assert not ray.is_initialized()


@pytest.fixture(scope="module")
def connection(ray, address):
    """The tests that follow are one job, and so share a worker and its imports."""
    with ray.init(address, logging_level="warning", log_to_driver=False):
        yield address


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_the_result_is_the_local_one(few, run, connection, mortal, learned, tmp_path):
    command = ["train", *few, "--set", "method=['mortal', 'lf-lc']", "--set", "epochs=6"]
    status, _, said = run(*command, "--out", tmp_path / "cluster", "--ray", connection)
    assert status == 0, said
    assert run(*command, "--out", tmp_path / "local")[0] == 0
    assert learned(tmp_path / "cluster") == learned(tmp_path / "local")
    killed, successor, local = Counter(mortal.read_text().split()).values()
    assert killed == 12
    assert local < killed + successor <= local + local / 6  # At most one epoch is repeated.


@pytest.mark.slow
def test_a_study_on_the_cluster_gives_the_local_table(few, run, connection, tmp_path):
    command = ["study", "leakage", *few, "--set", "frozen=true", "--seeds", "2"]
    status, _, said = run(*command, "--out", tmp_path / "cluster", "--ray", connection)
    assert status == 0, said
    run(*command, "--out", tmp_path / "local")
    assert (tmp_path / "cluster" / "runs.csv").read_text() == (tmp_path / "local" / "runs.csv").read_text()


@pytest.mark.slow
def test_features_from_the_workers_give_the_local_model_and_outputs(
    few, run, connection, learned, tmp_path, monkeypatch
):
    """This process has a cache of its own, and with --ray it may run no backbone."""
    images, results = shutil.copytree(few[0], tmp_path / "new"), []
    (images / "broken.jpg").write_text("no image")
    for name, where in (("local", []), ("cluster", ["--ray", connection])):
        monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / f"{name}-cache"))
        (out := tmp_path / name).mkdir()
        if where:
            monkeypatch.setattr(Extractor, "_encode", None)
        frozen = ["--set", "frozen=true", "--set", "augmented_views=1", "--set", "epochs=2"]
        status, _, said = run("train", *few, *frozen, "--out", out / "model", *where)
        assert (status, "heads train on this machine" in said) == (0, bool(where)), said
        for command in ("predict", "embed"):
            status, _, said = run(
                command, out / "model", images, tmp_path / "absent.jpg", "--out", out / f"{command}.csv", *where
            )
            assert status == 3 and "known format" in said and "No such file" in said, said
        results.append([learned(out / "model"), *(file.read_bytes() for file in sorted(out.glob("*.csv")))])
    assert results[0] == results[1]


@pytest.mark.slow
@pytest.mark.parametrize("hub_folder", ["resnet"], indirect=True)
def test_an_audit_on_the_cluster_finds_the_local_pairs(few, hub_folder, connection, tmp_path, monkeypatch):
    monkeypatch.setattr("dermtail.auditing.candidates._AFFORDABLE_PAIRS", 0)
    files, found = {file.stem: file for file in sorted(few[0].iterdir())[:20]}, []
    for address in (None, connection):
        monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / f"cache-{len(found)}"))
        found.append(dermtail.audit(files, few[2], backbone=str(hub_folder), device="cpu", ray=address).pairs)
        assert "features" in dermtail.cache().sizes
        monkeypatch.setattr(Extractor, "_encode", None)
    assert found[0] == found[1] != []


def test_a_gpus_worker_is_retired_after_its_task(ray):
    from dermtail.training.execution.cluster import train_on

    with mock.patch.object(
        ray.remote_function.RemoteFunction, "_remote", autospec=True, side_effect=InterruptedError
    ) as submit:
        for gpus in (1, 0):
            with pytest.raises(InterruptedError):
                train_on(Cluster(gpus, 1), [mock.Mock()], PLAIN_CPU, silent)
    assert [call.args[0]._max_calls for call in submit.call_args_list] == [1, 0]
