"""The selective scan for CUDA: each program keeps a few lanes' state in registers and walks the tokens.

There is no `tl.dot`, so no tensor core can round an operand to TF32.
"""

# Triton kernels take pointers, which have no Python type.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

LANES_PER_PROGRAM = 16


@triton.jit
def scan_kernel(x, dt, a, b, c, y, length, heads, lanes, states, LANE_BLOCK: tl.constexpr, STATE_BLOCK: tl.constexpr):
    # 64-bit offsets, since x may hold more than 2**31 values
    sequence = (tl.program_id(0) // heads).to(tl.int64)
    head = tl.program_id(0) % heads
    lane = tl.program_id(1) * LANE_BLOCK + tl.arange(0, LANE_BLOCK)
    slot = tl.arange(0, STATE_BLOCK)
    has_lane = lane < lanes
    has_slot = slot < states

    channel = head * lanes + lane
    in_tile = has_lane[:, None] & has_slot[None, :]
    rate = tl.load(a + channel[:, None] * states + slot[None, :], mask=in_tile, other=0.0)
    state = tl.zeros((LANE_BLOCK, STATE_BLOCK), dtype=tl.float32)
    for t in tl.range(0, length, num_stages=4):
        token = sequence * length + t
        step = tl.load(dt + token * heads + head)
        x_t = tl.load(x + token * heads * lanes + channel, mask=has_lane, other=0.0)
        b_t = tl.load(b + token * states + slot, mask=has_slot, other=0.0)
        c_t = tl.load(c + token * states + slot, mask=has_slot, other=0.0)
        state = tl.exp(step * rate) * state + (step * x_t)[:, None] * b_t[None, :]
        tl.store(y + token * heads * lanes + channel, tl.sum(state * c_t[None, :], axis=1), mask=has_lane)


def triton_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Takes what `selective_scan` takes."""
    batch, length, heads, lanes = x.shape
    states = b.shape[-1]
    rate = (a if a.ndim == 3 else a[:, None, None]).expand(heads, lanes, states)
    y = x.new_empty(x.shape)
    with torch.cuda.device_of(x):
        scan_kernel[batch * heads, triton.cdiv(lanes, LANES_PER_PROGRAM)](
            *(tensor.contiguous() for tensor in (x, dt, rate, b, c)),
            y,
            length,
            heads,
            lanes,
            states,
            LANE_BLOCK=LANES_PER_PROGRAM,
            STATE_BLOCK=triton.next_power_of_2(states),
            num_warps=1,  # sums then need no synchronisation between warps
        )
    return y
