"""Rows of a module's tensors, and the bit fields in them."""

from functools import lru_cache

import torch
from torch import Tensor

from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.storage import read_tensor, torch_dtype


def elements(tensor: StoredTensor, first: int, count: int) -> Tensor:
    size = ITEMSIZE[tensor.dtype]
    raw = torch.empty(count * size, dtype=torch.uint8)
    tensor.read_into(first * size, raw.numpy().data)
    return raw.view(torch_dtype(tensor.dtype))


def rows_of(tensor: StoredTensor, module: PackedModule, expert: int, start: int, stop: int) -> Tensor:
    """Of a tensor that has one row for each of the module's outputs."""
    width = torch.Size(tensor.shape).numel() // torch.Size(module.shape[:-1]).numel()
    return elements(tensor, (expert * module.shape[-2] + start) * width, (stop - start) * width).view(-1, width)


def grid_of(tensor: StoredTensor, module: PackedModule, expert: int, start: int, stop: int) -> Tensor:
    """[rows, groups] as float32, of a tensor with one entry for each block. One number may serve all experts."""
    count, height = torch.Size(tensor.shape).numel(), module.scheme.height or module.shape[-2]
    if count == 1:
        return read_tensor(tensor).float().view(1, 1).expand(stop - start, 1)
    if height == 1:
        return rows_of(tensor, module, expert, start, stop).float()
    count //= torch.Size(module.shape[:-2]).numel()
    blocks = elements(tensor, expert * count, count).float().view(-(module.shape[-2] // -height), -1)
    return blocks[torch.arange(start, stop) // height]


@lru_cache(maxsize=3)
def turned(module: PackedModule, part: Member) -> Tensor:
    """A whole matrix, transposed. Only one module's are kept, as its rows are read one slice after another."""
    return read_tensor(module.parts[part]).T.contiguous()


def fields(words: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` unsigned numbers of each row, which is a stream of bits from the lowest."""
    data = words.contiguous().view(-1).view(torch.uint8).view(len(words), -1)
    if bits == 4:
        wide = data.short()
        data = wide.bitwise_or_(wide << 4).bitwise_and_(0x0F0F).view(torch.uint8)
    elif bits != 8:
        places, wide = torch.arange(count) * bits, torch.nn.functional.pad(data, (0, 1)).int()
        pairs = wide[:, :-1] | wide[:, 1:] << 8
        data = pairs[:, places // 8] >> (places % 8).int() & (1 << bits) - 1
    return data[:, :count]
