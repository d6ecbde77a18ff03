import copy
import json
from contextlib import nullcontext
from unittest import mock

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import dermtail
from dermtail import DermtailError
from dermtail.networks.runtime import Runtime, choose_runtime, is_out_of_memory
from dermtail.pipeline import doctor
from dermtail.training.checkpoints import copied
from dermtail.training.execution import fallbacks
from dermtail.training.learner import Learner
from dermtail.training.optimisation import make_optimizer, restore_optimizer
from dermtail.training.settings import MemberSettings


@pytest.fixture
def card(monkeypatch):
    def card(capability, built=("sm_75", "sm_80", "sm_90", "compute_120")):
        answers = {"is_available": True, "device_count": 1, "get_device_capability": capability}
        answers |= {"get_arch_list": list(built), "get_device_name": "card", "is_bf16_supported": capability >= (8, 0)}
        for name, answer in (answers | {"device": nullcontext()}).items():
            monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))

    return card


@pytest.mark.parametrize(("capability", "chosen"), [((7, 5), "float16"), ((8, 6), "bfloat16"), ((13, 0), "bfloat16")])
def test_each_card_gets_its_fastest_precision(card, capability, chosen):
    card(capability)
    assert str(choose_runtime()) == f"cuda, {chosen}"
    assert str(choose_runtime("cuda", "float32")) == "cuda, float32"


@pytest.mark.parametrize(
    ("capability", "remedy"), [((6, 0), "CUDA 12.6"), ((7, 0), "CUDA 12.6"), ((10, 0), "newer torch")]
)
def test_a_card_without_kernels_is_named_and_passed_over(card, caplog, capability, remedy):
    card(capability)
    assert choose_runtime().device.type != "cuda"
    assert remedy in caplog.text
    with pytest.raises(DermtailError, match=f"no kernels.*{remedy}"):
        choose_runtime("cuda")
    card((6, 1), ["sm_50", "sm_60"])
    assert str(choose_runtime()) == "cuda, float32"


def test_float32_turns_tf32_off_and_the_callers_switches_come_back(monkeypatch):
    monkeypatch.setattr(cudnn := torch.backends.cudnn, "benchmark", False)
    before = cudnn.allow_tf32, cudnn.benchmark
    with Runtime(torch.device("cuda"), torch.float32).configured(training=True):
        assert (cudnn.allow_tf32, cudnn.benchmark) == (False, True)
    assert (cudnn.allow_tf32, cudnn.benchmark) == before == (True, False)


@pytest.mark.parametrize("general", [torch.backends, torch.backends.cudnn])
def test_float32_outranks_torchs_general_switches(general, monkeypatch):
    operations = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    monkeypatch.setattr(general, "fp32_precision", "tf32")
    with Runtime(torch.device("cuda"), torch.float32).configured():
        assert "tf32" not in [each.fp32_precision for each in operations]
    assert [each.fp32_precision for each in (general, *operations)] == ["tf32"] * 3


@pytest.mark.parametrize(("cuda", "cause"), [("13.0", "too old for CUDA 13.0"), (None, "has no CUDA")])
def test_a_gpu_that_torch_cannot_reach_is_named(monkeypatch, caplog, cuda, cause):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    check = doctor._device("auto", runtime := choose_runtime())
    assert (check.passed, cause in check.detail, cause in caplog.text) == (False, True, True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert doctor._device("auto", runtime).passed


def test_cudnns_failed_search_counts_as_lack_of_memory():
    assert is_out_of_memory(RuntimeError("FIND was unable to find an engine to execute this computation"))
    assert not is_out_of_memory(RuntimeError("mat1 and mat2 shapes cannot be multiplied"))


def optimizer_of(network, name):
    return make_optimizer(network, MemberSettings(backbone="none", optimizer=name, learning_rate=0.1), 1).optimizer


def test_sgd_starts_from_no_momentum_after_a_first_step_that_overflows(linear):
    network, scaler = linear(2, 2), torch.GradScaler("cpu")
    optimizer, bias = optimizer_of(network, "sgd"), network.head.output.bias
    expected = bias.detach() - 0.1
    with mock.patch("torch.empty_like", lambda like: torch.full_like(like, 1e6)):
        for gradient in (torch.inf, 1):
            scaler.scale(gradient * bias.sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    torch.testing.assert_close(bias.detach(), expected)


def test_no_optimizer_is_fused_on_mps(linear):
    network = linear(2, 2)
    fused = optimizer_of(network, "adamw")
    network.head._buffers["centre"] = mock.Mock(device=torch.device("mps"))
    restore_optimizer(on_mps := optimizer_of(network, "adamw"), fused.state_dict())
    assert [each.param_groups[0]["fused"] for each in (fused, on_mps)] == [True, False]


def test_an_optimizer_resumes_in_another_memory_layout():
    torch.manual_seed(0)
    first, images = torch.nn.Conv2d(3, 4, 3), torch.randn(2, 3, 5, 5)

    def step(layer, optimizer):
        optimizer.zero_grad()
        layer(images).square().sum().backward()
        optimizer.step()

    step(first, optimizer := torch.optim.AdamW(first.parameters(), 0.1, fused=True))
    second = copy.deepcopy(first).to(memory_format=torch.channels_last)
    restore_optimizer(resumed := torch.optim.AdamW(second.parameters(), fused=True), copied(optimizer.state_dict()))
    step(first, optimizer)
    step(second, resumed)
    torch.testing.assert_close(second.weight, first.weight)


def test_float16_scales_its_loss_and_resumes_to_the_bit(lesions, tmp_path):
    dermtail.add_backbone(
        "flat", torch.nn.Sequential(torch.nn.AvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(48, 16))
    )
    settings = {"backbone": "flat", "weights": "pretrained", "precision": "float16", "epochs": 3, "keep": "last"}

    def train(name, **options):
        data = lesions / "images", lesions / "labels.csv"
        return dermtail.train(
            *data, recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / name, device="cpu", **options
        )

    def stop(step):
        if step.epoch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("stopped", progress=stop)
    scaler = torch.load(next(tmp_path.rglob("*.checkpoint")))["learner"]["scaler"]
    assert scaler["scale"] > 1
    assert scaler["_growth_tracker"] > 0
    first, second = (
        load_file(train(name).model / "members/lf-lc/fold-1/model.safetensors") for name in ("stopped", "whole")
    )
    assert all(torch.equal(first[key], second[key]) for key in first)
    assert pd.read_csv(tmp_path / "whole/members/lf-lc/fold-1/history.csv").accuracy.iloc[-1] > 0.5


@pytest.mark.parametrize("fault", ["Python.h: No such file or directory.", None])
def test_training_goes_on_where_compiling_fails(train_tiny, tmp_path, monkeypatch, caplog, fault):
    backward = Learner._backward
    monkeypatch.setattr(fallbacks, "compiling_fault", lambda device: fault)
    monkeypatch.setattr(
        Learner, "_backward", lambda self, *given: 1 / 0 if self._job.compiled else backward(self, *given)
    )
    assert train_tiny(tmp_path / "model", {"compile": "always", "frozen": True, "epochs": 1}).val.n
    assert ("python3-dev" if fault else "failed when compiled") in caplog.text


def test_a_library_call_leaves_the_allocator_alone(frozen, lesions, run):
    with (
        mock.patch("dermtail.allocator.ctypes") as library,
        mock.patch("platform.libc_ver", return_value=("glibc", "")),
    ):
        dermtail.predict(frozen.model, lesions / "images/synthetic_00000.jpg")
        assert not library.mock_calls
        run("--version")
        assert library.CDLL().mallopt.call_count == 2


def test_the_doctor_runs_the_real_path_and_names_a_remedy(run, monkeypatch):
    monkeypatch.setattr(fallbacks, "compiling_fault", lambda device: "Python.h: No such file or directory.")
    monkeypatch.setattr("dermtail.pipeline.doctor._LEAST_DISK", 0)
    status, printed, error = run("doctor", "--device", "cpu", "--json")
    checks = {check["name"]: check for check in json.loads(printed)["checks"]}
    assert [name for name, check in checks.items() if not check["passed"]] == ["compiling"], checks
    assert (status, len(checks), "Warning" in error) == (1, 10, False)
    assert "python3-dev" in checks["compiling"]["detail"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet_18"}, "Did you mean"),
        ({"backbone": "resnet18.absent"}, "absent"),
        ({"backbone": "./absent"}, "not a folder"),
        ({"weights": "absent.pth"}, "no weights file"),
    ],
)
def test_a_dry_run_refuses_what_does_not_exist(lesions, settings, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.plan(
            lesions / "images",
            lesions / "labels.csv",
            recipe=lesions / "tiny.toml",
            settings=settings | {"frozen": True},
        )


def test_a_dry_run_goes_to_its_cluster(lesions, run):
    with mock.patch("dermtail.pipeline.plan.launch", side_effect=DermtailError("No cluster.")) as launch:
        assert run("train", lesions / "images", "--dry-run", "--ray", "head:6379")[0] == 2
    launch.assert_called_once_with("auto", "head:6379")
