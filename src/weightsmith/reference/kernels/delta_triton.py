"""The delta rule for CUDA: each program keeps a few value columns' state in registers and walks the tokens.

There is no `tl.dot`, so no tensor core can round an operand to TF32.
"""

# Triton kernels take pointers, which have no Python type.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

VALUES_PER_PROGRAM = 8


@triton.jit
def delta_kernel(q, k, v, g, beta, o, length, heads, keys, values, KEY_BLOCK: tl.constexpr, VALUE_BLOCK: tl.constexpr):
    # 64-bit offsets, since q may hold more than 2**31 values
    sequence = (tl.program_id(0) // heads).to(tl.int64)
    head = tl.program_id(0) % heads
    key = tl.arange(0, KEY_BLOCK)
    value = tl.program_id(1) * VALUE_BLOCK + tl.arange(0, VALUE_BLOCK)
    has_key = key < keys
    has_value = value < values

    state = tl.zeros((VALUE_BLOCK, KEY_BLOCK), dtype=tl.float32)  # S transposed
    for t in tl.range(0, length, num_stages=4):
        at = (sequence * length + t) * heads + head
        q_t = tl.load(q + at * keys + key, mask=has_key, other=0.0)
        k_t = tl.load(k + at * keys + key, mask=has_key, other=0.0)
        g_t = tl.load(g + at * keys + key, mask=has_key, other=0.0)
        v_t = tl.load(v + at * values + value, mask=has_value, other=0.0)
        state *= tl.exp(g_t)[None, :]
        u = tl.load(beta + at) * (v_t - tl.sum(state * k_t[None, :], axis=1))
        state += u[:, None] * k_t[None, :]
        tl.store(o + at * values + value, tl.sum(state * q_t[None, :], axis=1), mask=has_value)


def triton_delta(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """Takes what `delta_rule` takes."""
    batch, length, heads, keys = k.shape
    values = v.shape[-1]
    o = v.new_empty(v.shape)
    with torch.cuda.device_of(v):
        delta_kernel[batch * heads, triton.cdiv(values, VALUES_PER_PROGRAM)](
            *(tensor.contiguous() for tensor in (q, k, v, g, beta)),
            o,
            length,
            heads,
            keys,
            values,
            KEY_BLOCK=triton.next_power_of_2(keys),
            VALUE_BLOCK=VALUES_PER_PROGRAM,
            num_warps=1,  # sums then need no synchronisation between warps
        )
    return o
