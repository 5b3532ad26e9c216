"""A device that is not the CPU, though the CPU does its sums. Like CUDA, it refuses tensors from elsewhere.

Importing this registers the device for the whole process. It finds tensors left on the wrong device, and says nothing
of a real GPU's arithmetic, memory or speed.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("second")
DEVICE = torch.device("second", 0)
aten = torch.ops.aten
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        with torch.inference_mode(held.is_inference()):
            made = torch.Tensor._make_wrapper_subclass(
                cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
            )
        made.held = held
        return made

    def __repr__(self):
        return f"Elsewhere({self.held})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        if any(kind not in (cls, torch.Tensor) for kind in types):
            return NotImplemented
        _require_one_device(operator, args, kwargs or {})
        return _run(operator, args, kwargs or {})


def _require_one_device(operator, args, kwargs):
    """CUDA takes from the CPU only copies, single numbers that it reads, and the indices of its own tensors."""
    if operator is aten.copy_.default:
        return
    first_is_here = isinstance(args[0], Elsewhere) if args else True
    if operator in _INDEXING and first_is_here:
        args = (args[0], *args[2:])
    strays = [each for each in tree_leaves((args, kwargs)) if type(each) is torch.Tensor and each.ndim]
    writes_to_cpu = operator._schema.is_mutable and type(kwargs.get("out", args[0])) is torch.Tensor
    if strays or writes_to_cpu:
        raise RuntimeError(f"{operator}: expected all tensors to be on the same device, but one is on the CPU")


def _run(operator, args, kwargs):
    given = {id(each.held): each for each in tree_leaves((args, kwargs)) if isinstance(each, Elsewhere)}
    stays = (kwargs.get("device") or DEVICE).type == DEVICE.type
    if operator is aten.copy_.default:
        stays = isinstance(args[0], Elsewhere)
    found = operator(*tree_map(_held, args), **tree_map(_held, kwargs))

    def placed(each):
        if not (stays and isinstance(each, torch.Tensor)):
            return each
        if operator._schema.is_mutable and id(each) in given:
            assert given[id(each)].shape == each.shape, f"{operator}: resizing in place is not imitated"
            return given[id(each)]
        return Elsewhere(each)

    return tree_map(placed, found)


def _held(each):
    if isinstance(each, torch.device) and each.type == DEVICE.type:
        return torch.device("cpu")
    return each.held if isinstance(each, Elsewhere) else each


def _copy_from(source, target, non_blocking=False):
    """`torch.tensor(..., device=...)` comes here, as it turns Python's dispatch off."""
    _held(target).copy_(_held(source))
    return target


_library = torch.library.Library("aten", "IMPL")
_library.impl(aten._copy_from.default, _copy_from, "PrivateUse1")
for _operator in (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m, aten.linspace.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten._local_scalar_dense.default),
):
    _library.impl(_operator, lambda *args, _which=_operator, **kwargs: _run(_which, args, kwargs), "PrivateUse1")
