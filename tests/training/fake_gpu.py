"""A GPU without numbers: its tensors have only a shape, a type and a device, and all that is done to them is recorded.

A CPU build of torch has fake CUDA tensors with CUDA's own autocast, but its autograd aborts on them. So there are two:

- On "cuda", everything runs but autograd's backward pass, in whose place each weight is given a gradient.
- On "meta", the backward pass runs too. That device has no autocast, so all is in float32.

Fused attention kernels exist on neither. A stand-in notes what they were given.
"""

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mypkg.training.devices import World
from mypkg.training.plan import TrainingPlan
from mypkg.training.step import Trainer

CUDA = torch.device("cuda", 0)
META = torch.device("meta")
# The host needs the values to know their result, or its shape.
READ_VALUES = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount", "repeat_interleave"}


class Made(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class Operation(NamedTuple):
    name: str
    inputs: list[Made]
    outputs: list[Made]
    is_view: bool


@dataclass
class Trace:
    """`attention` names the kernel of each call. `peak_bytes` counts the tensors that `is_watched` picked."""

    operations: list[Operation] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    attention: list[str] = field(default_factory=list)
    peak_bytes: int = 0

    def made(self):
        return [(each.name, made) for each in self.operations if not each.is_view for made in each.outputs]


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def described(tensors):
    return [Made(tuple(tensor.shape), tensor.dtype) for tensor in tensors]


class Recorder(TorchDispatchMode):
    """Runs the host's operations with real numbers and records the device's. What the host fetches is all ones."""

    def __init__(self):
        super().__init__()
        self.start()
        self.pinned = set()

    def start(self, is_watched=lambda shape: False):
        self.trace = Trace()
        self.is_watched = is_watched
        self.watched = {}
        return self.trace

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace != "aten":
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__
        inputs = tensors_in((args, kwargs))
        on_host = [tensor for tensor in inputs if tensor.is_cpu]
        goes_to_device = kwargs.get("device") is not None and kwargs["device"].type != "cpu"
        if len(on_host) == len(inputs) and not goes_to_device:
            with unset_fake_temporarily():
                return func(*args, **kwargs)

        if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
            self.trace.waits.append("a copy to the host")
            with unset_fake_temporarily():
                return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if name == "_to_copy" and on_host:
            if not (kwargs.get("non_blocking") and args[0].data_ptr() in self.pinned):
                self.trace.waits.append("a blocking copy to the device")
        elif name == "lift_fresh":  # of torch.tensor(numbers, device=...)
            self.trace.waits.append("a blocking copy to the device")
        elif name == "copy_" and on_host:
            self.trace.waits.append("a blocking copy")
            return args[0]
        else:  # CUDA takes a host's tensor only as a scalar, or as indices, for whose copy it waits
            assert all(tensor.ndim == 0 for tensor in on_host), f"{name} is given tensors of two devices"

        has_mask = name.startswith("index") and any(each.dtype == torch.bool for each in tensors_in(args[1:2]))
        if name in READ_VALUES or has_mask:
            self.trace.waits.append(name)
            if name == "_local_scalar_dense":
                return 1
            if name == "index":  # as if all were chosen
                return args[0].flatten(0, args[1][0].ndim - 1)
            if name == "nonzero":
                return args[0].new_empty((args[0].numel(), args[0].ndim), dtype=torch.int64)

        result = func(*args, **kwargs)
        outputs = tensors_in(result)
        is_view = func.is_view or name == "_unsafe_view"
        self.trace.operations.append(Operation(name, described(inputs), described(outputs), is_view))
        if not is_view:
            self._watch(outputs)
        return result

    def _watch(self, tensors):
        for tensor in tensors:
            if self.is_watched(tensor.shape):
                storage = tensor.untyped_storage()
                self.watched[StorageWeakRef(storage)] = storage.nbytes()
                alive = sum(size for reference, size in self.watched.items() if not reference.expired())
                self.trace.peak_bytes = max(self.trace.peak_bytes, alive)

    def pin(self, tensor):
        self.pinned.add(tensor.data_ptr())
        return tensor

    def attend(self, kernel, query, key, value):
        self.trace.attention.append(kernel)
        if torch.is_autocast_enabled("cuda"):
            query, key, value = (part.bfloat16() for part in (query, key, value))
        return query + key.mean(2, keepdim=True) + value.mean(2, keepdim=True)


class WithoutDeviceGuards(TorchFunctionMode):
    """These methods switch to their tensor's GPU first, which a CPU build cannot. So they see it as a meta tensor."""

    GUARDED = {"__getitem__", "__setitem__", "__invert__", "contiguous", "copy_", "nonzero", "new_tensor"}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in self.GUARDED or not args[0].is_cuda:
            return func(*args, **kwargs)
        on_gpu = [tensor for tensor in tensors_in(args) if tensor.is_cuda]
        for tensor in on_gpu:
            tensor.fake_device = META
        result = func(*args, **kwargs)
        for tensor in on_gpu + tensors_in(result):
            tensor.fake_device = CUDA
        return result


@contextmanager
def fake_gpu(device, *, has_flex=True):
    """Yields the `Recorder`."""
    recorder = Recorder()
    is_autocast_enabled = torch.is_autocast_enabled

    def flash(query, key, value, attn_mask=None, is_causal=False):
        return recorder.attend("flash" if attn_mask is None else "dense", query, key, value)

    def flex(query, key, value, *mask):
        assert all(tensor.device == device for tensor in tensors_in(mask))
        return recorder.attend("flex", query, key, value)

    def copy_as_to_cuda(tensor, *given, to=torch.Tensor.to, **named):
        """The code pins and does not block only for CUDA, so copies to the meta device are not held against it."""
        if device == META and tensor.is_cpu and given == (META,):
            return to(recorder.pin(tensor), META, non_blocking=True)
        return to(tensor, *given, **named)

    stand_ins = [
        patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
        patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        patch("torch.cuda.get_device_capability", lambda *_: (9, 0)),
        patch("torch.cuda.device", lambda _: nullcontext()),
        patch("torch.is_autocast_enabled", lambda kind="cuda": kind != "meta" and is_autocast_enabled(kind)),
        patch.object(torch.Tensor, "pin_memory", lambda tensor: recorder.pin(tensor)),
        patch.object(torch.Tensor, "to", copy_as_to_cuda),
        patch.object(F, "scaled_dot_product_attention", flash),
        patch("mypkg.model.attention.can_use_flex", lambda *_: has_flex),
        patch("mypkg.model.flex._compiled_flex", lambda: flex),
        patch("mypkg.training.plan.seeded", lambda *_: nullcontext()),
    ]
    if device == META:  # it gets the optimizer's kernels that a GPU would get
        stand_ins.append(patch("mypkg.training.optimizers._can_fuse", lambda _: True))
        stand_ins.append(patch.object(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None))
    with ExitStack() as stack:
        for stand_in in stand_ins:
            stack.enter_context(stand_in)
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        stack.enter_context(recorder)
        stack.enter_context(WithoutDeviceGuards())
        yield recorder


def move(model, device):
    """`model.to(device)`, which torch refuses for fake tensors. Tied weights stay tied."""
    moved = {}
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight not in moved:
                moved[weight] = torch.nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype, device=device))
            setattr(module, name, moved[weight])
    return model


@contextmanager
def fake_trainer(device, *, has_flex=True, **settings):
    """Yields a `Trainer` of `settings` on `device`, and the `Recorder`."""
    model = TrainingPlan(steps=10, **settings).build_model()
    plan = TrainingPlan(steps=10, device=device, **settings)
    with fake_gpu(device, has_flex=has_flex) as recorder, ExitStack() as stack:
        stack.enter_context(patch.object(TrainingPlan, "build_model", lambda _: move(model, device)))
        stack.enter_context(patch.object(torch.nn.Module, "to", lambda module, _: module))
        trainer = Trainer(plan, World())
        if device == CUDA:
            model.requires_grad_(False)
            gradients = {weight: torch.empty_like(weight) for weight in model.parameters()}

            def backward(loss):
                recorder.trace.operations.append(Operation("backward", [], [], is_view=False))
                for weight, gradient in gradients.items():
                    weight.grad = gradient

            stack.enter_context(patch.object(torch.Tensor, "backward", backward))
        yield trainer, recorder
