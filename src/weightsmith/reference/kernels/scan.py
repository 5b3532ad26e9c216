"""The selective scan of a Mamba mixer, in float32.

B sequences of T tokens, M heads of P lanes, N state values per lane. From S = 0, in each head:

    S[p, n] <- exp(dt * a) * S[p, n] + dt * x[p] * b[n]
    y[p] = sum over n of S[p, n] * c[n]
"""

import torch
from torch import Tensor

from weightsmith.reference.kernels.dispatch import Form, by_best_form

# exp(-40) is far below float32's rounding error. Smaller factors breed denormals, which are slow.
_LOG_FLOOR = -40.0


def selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """x [B,T,M,P], dt [B,T,M] (after softplus), a [M] or [M,P,N], b and c [B,T,N] -> y [B,T,M,P]."""
    return by_best_form(_triton_form, chunked_scan, x, dt, a, b, c)


def _triton_form() -> Form:
    from weightsmith.reference.kernels.scan_triton import triton_scan

    return triton_scan


def recurrent_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The definition, one token at a time."""
    batch, length, heads, lanes = x.shape
    rate = a if a.ndim == 3 else a[:, None, None]
    state = x.new_zeros(batch, heads, lanes, b.shape[-1])
    y = x.new_empty(x.shape)
    for t in range(length):
        step = dt[:, t, :, None, None]
        state *= torch.exp(step * rate)
        state.addcmul_(step * x[:, t, :, :, None], b[:, t, None, None, :])
        y[:, t] = (state @ c[:, t, None, :, None]).squeeze(-1)
    return y


def chunked_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, chunk: int = 64) -> Tensor:
    """Matrix products inside each chunk of C tokens, and the recurrence between chunks."""
    if a.ndim == 3:
        if not torch.equal(a, a[:, :1, :1].expand_as(a)):
            # Lanes that decay at their own rates share no matrix product.
            return recurrent_scan(x, dt, a, b, c)
        a = a[:, 0, 0]
    batch, length, heads, lanes = x.shape
    y = x.new_empty(x.shape)
    for row in range(batch):
        state = x.new_zeros(heads, b.shape[-1], lanes)
        for start in range(0, length, chunk):
            at = row, slice(start, start + chunk)
            y[at] = _advance(state, x[at], dt[at], a, b[at], c[at])
    return y


def _advance(state: Tensor, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """One chunk's y [C,M,P]. Moves `state` [M,N,P] to the chunk's end."""
    size, heads = dt.shape
    steps = dt.T.contiguous()  # [M,C]
    log_decay = (steps * a[:, None]).clamp_min_(_LOG_FLOOR)
    # Sums over (s, r] are taken directly: a difference of running sums would lose digits under strong decay.
    later = x.new_ones(size, size).triu_(1)
    spans = (log_decay[:, None, :] * later).cumsum_(-1)  # [M,s,r]
    carried = spans.clamp_min_(_LOG_FLOOR).exp_().mul_(steps[:, :, None])
    since_start = log_decay.cumsum(-1).clamp_min_(_LOG_FLOOR).exp_()  # [M,r]
    writes = carried[:, :, -1:] * b  # [M,s,N]
    by_head = x.transpose(0, 1)

    y = torch.bmm(since_start[:, :, None] * c, state)
    y.baddbmm_(carried.mul_((b @ c.T).triu_()).mT, by_head)
    state.mul_(since_start[:, -1].view(heads, 1, 1)).baddbmm_(writes.mT, by_head)
    return y.transpose(0, 1)
