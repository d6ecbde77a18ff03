"""A pretend accelerator. Its tensors compute on the CPU, and refuse to mix with the host's, as CUDA's do.

It can't be taken out of a process again, so it runs as a program, on the synthetic LESIONS. It writes into OUT.
"""

# ruff: noqa: F821

import json
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import dermtail
from dermtail.networks import devices
from dermtail.networks.runtime import Runtime

aten = torch.ops.aten
MAY_MIX = {aten.copy_.default, aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default}


class Backend(backend_registration._DummyBackendModule):
    get_amp_supported_dtype = staticmethod(lambda: [torch.float16, torch.bfloat16])
    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: torch.set_rng_state(state))


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend:0")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        shape = (inner.shape, inner.stride(), inner.storage_offset())
        tensor = torch.Tensor._make_wrapper_subclass(cls, *shape, dtype=inner.dtype, device=DEVICE)
        tensor.inner = inner
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        here = any(isinstance(each, cls) for each in tensors)
        if here and function not in MAY_MIX and any(each.ndim and not isinstance(each, cls) for each in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {function}")
        if function in MAY_MIX and function != aten.copy_.default and here and not isinstance(args[0], cls):
            raise RuntimeError(f"Expected the indices to be on the host, in {function}")
        if kwargs.get("device") is not None:
            here, kwargs["device"] = kwargs["device"].type == DEVICE.type, torch.device("cpu")
        plain_args, plain_kwargs = tree_map_only(cls, lambda each: each.inner, (args, kwargs))
        result = function(*plain_args, **plain_kwargs)
        if not here or (function == aten.copy_.default and not isinstance(args[0], cls)):
            return result
        wrapped = tree_map(lambda each: cls(each) if isinstance(each, torch.Tensor) else each, result)
        return wrapped if result is None else return_and_correct_aliasing(function, args, kwargs, wrapped)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if getattr((kwargs or {}).get("device"), "type", None) == DEVICE.type:
            return OnDevice.__torch_dispatch__(function, types, args, kwargs)
        return function(*args, **(kwargs or {}))


class Literals(TorchFunctionMode):
    """torch makes these below the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return OnDevice(args[0].inner.new_tensor(*args[1:], **kwargs))
        if function is torch.tensor and str(kwargs.get("device")).startswith(DEVICE.type):
            return OnDevice(torch.tensor(*args, **kwargs | {"device": "cpu"}))
        return function(*args, **kwargs)


def outcomes(lesions, out):
    def train(name, **settings):
        data, options = (
            (lesions / "images", lesions / "labels.csv"),
            {"recipe": lesions / "recipe.toml", "out": out / name},
        )
        settings |= {"epochs": 2, "batch_size": 64, "views": 2, "flips": False}
        return dermtail.train(*data, settings=settings, device=str(DEVICE), **options).model

    found, images = {}, sorted((lesions / "images").iterdir())[:8]
    for name, settings in {
        "tuned": {"ema_decay": 0.9, "jitter": 0.1},
        "frozen": {"frozen": True, "method": "crt", "refit_epochs": 1},
    }.items():
        model = train(name, **settings)
        ours, theirs = (
            dermtail.predict(model, images, device=each, explain=out / f"{name}-{each[:3]}")
            for each in (str(DEVICE), "cpu")
        )
        found[name] = abs(ours.probabilities - theirs.probabilities).max()
    with mock.patch.object(Runtime, "send", lambda self, tensor: tensor):
        try:
            train("planted")
        except dermtail.DermtailError as error:
            found["planted"] = str(error)
    return found


devices.present_devices = lambda: [str(DEVICE), "cpu"]
with Literals(), Factories():
    (OUT / "found.json").write_text(json.dumps(outcomes(LESIONS, OUT)))
