"""An accelerator made of Python. It computes on the CPU, and refuses what a GPU would refuse or be held up by.

torch cannot forget a device, so it is only ever registered in a child process.
"""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from trainer import cli
from trainer.engine.learner import Learner
from trainer.strategies import devices

NAME = "sim"
aten = torch.ops.aten
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host needs their result, or its size.
WAITING = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2, aten.bincount}
# Logging and the end of an epoch read back in one step, and the first steps of the next may.
MOST_STEPS_IN_A_ROW = 3


class Device(_DummyBackendModule):
    read_back = False
    steps_in_a_row = 0

    def synchronize(self, device=None):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    @classmethod
    def end_step(cls):
        cls.steps_in_a_row = cls.steps_in_a_row + 1 if cls.read_back else 0
        cls.read_back = False
        assert cls.steps_in_a_row <= MOST_STEPS_IN_A_ROW, "every step reads back from the device"


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        tensor.values_on_host = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, _types, args=(), kwargs=None):
        return compute(operation, *args, **kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy


def compute(operation, *args, **kwargs):
    kind = operation.overloadpacket
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    # As on CUDA, a single number or an index may come from the host.
    checked = tensors[:1] if kind in INDEXING else [] if kind in COPIES else tensors
    if any(each.ndim and not isinstance(each, OnDevice) for each in checked):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got {NAME} and cpu")

    if kind is aten.copy_ and not isinstance(args[1], OnDevice) and any(args[2:]):
        raise RuntimeError("MPS may read the source of a non_blocking copy after it is freed")

    leaves = torch.device(kwargs.get("device") or NAME).type == "cpu"
    copies_out = (kind is aten._to_copy and leaves) or (kind is aten.copy_ and not isinstance(args[0], OnDevice))
    masks = kind is aten.index and any(each.dtype == torch.bool for each in tensors[1:])
    Device.read_back |= kind in WAITING or copies_out or masks

    originals = {id(_on_host(each)): each for each in tensors}
    if "device" in kwargs:
        kwargs["device"] = "cpu"
    result = operation(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))

    def returned(value):
        if not isinstance(value, torch.Tensor):
            return value
        if operation._schema.is_mutable and id(value) in originals:
            return originals[id(value)]
        return value if leaves else OnDevice(value)

    return tree_map(returned, result)


def _on_host(value):
    return value.values_on_host if isinstance(value, OnDevice) else value


def main(arguments):
    """The command, on a machine whose best device is this one."""
    _setup_privateuseone_for_python_backend(NAME, Device())
    library = torch.library.Library("aten", "IMPL")
    for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.default, aten.arange.start):
        library.impl(factory, partial(compute, factory), "PrivateUse1")
    # torch.tensor(..., device=...) copies without asking the subclass.
    library.impl("_copy_from", lambda source, target, *_: compute(aten.copy_.default, target, source), "PrivateUse1")

    placement, update = devices.Placement, Learner.update
    devices.Placement = lambda *_: placement("single", (NAME,))

    def update_and_end_step(*args, **kwargs):
        update(*args, **kwargs)
        Device.end_step()

    Learner.update = update_and_end_step
    return cli.main(arguments)
