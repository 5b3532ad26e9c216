"""The delta rule with a decay per key channel (Kimi Delta Attention), in float32.

B sequences of T tokens, H heads, keys of size K and values of size V. From S = 0 [K, V], in each head:

    S <- diag(exp g) S;   u = beta * (v - S^T k);   S <- S + k u^T;   o = S^T q
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from weightsmith.reference.kernels.dispatch import uses_triton

# Far below float32's rounding error for unit keys. Smaller factors breed denormals, which are slow.
_NEGLIGIBLE = 1e-18
# The most log decay that may be divided out again: e^20 is far from overflow, and costs a few roundings.
_MILD = 20.0


def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """q, k (normalised and scaled) and log decay g [B,T,H,K], v [B,T,H,V], beta [B,T,H] -> o [B,T,H,V]."""
    if uses_triton(q.device):
        from weightsmith.reference.kernels.delta_triton import triton_delta

        return triton_delta(q, k, v, g, beta)
    return chunked_delta(q, k, v, g, beta)


def recurrent_delta(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """The definition, one token at a time."""
    batch, length, heads, keys = k.shape
    state = v.new_zeros(batch, heads, keys, v.shape[-1])
    o = v.new_empty(v.shape)
    for t in range(length):
        key = k[:, t, :, None, :]
        state *= torch.exp(g[:, t, :, :, None])
        u = beta[:, t, :, None, None] * (v[:, t, :, None, :] - key @ state)
        state.addcmul_(key.mT, u)
        o[:, t] = (q[:, t, :, None, :] @ state).squeeze(-2)
    return o


def chunked_delta(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, chunk: int = 32) -> Tensor:
    """A triangular solve inside each chunk of C tokens (a power of two), and the recurrence between them."""
    batch, length, heads, keys = k.shape
    o = v.new_empty(v.shape)
    for row in range(batch):
        state = v.new_zeros(heads, keys, v.shape[-1])
        for start in range(0, length, chunk):
            at = row, slice(start, start + chunk)
            size = min(chunk, length - start)
            parts = [tensor[at].transpose(0, 1) for tensor in (q, k, v, g, beta[..., None])]
            if size < chunk:  # a token of zeros leaves the state alone
                parts = [pad(part, (0, 0, 0, chunk - size)) for part in parts]
            o[at] = _advance(state, *parts)[:, :size].transpose(0, 1)
    return o


def _advance(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """One chunk's o [H,C,V], from head-major inputs. Moves `state` [H,K,V] to the chunk's end."""
    heads, size, keys = k.shape
    block = _mild_block(g)
    decay = _decay_within(g, block)
    readers = k.new_empty(heads, size, 2, keys)  # token r reads the state twice: with q, and with beta * k
    torch.mul(q, decay, out=readers[:, :, 0])
    torch.mul(k, decay, out=readers[:, :, 1]).mul_(beta)
    scores, writers = _block_scores(readers, k, decay, block)
    decay = _merge_blocks(scores, readers, writers, decay[:, block - 1 :: block])
    for decayed in (scores, readers, writers):
        torch.hardshrink(decayed, _NEGLIGIBLE, out=decayed)
    scores[:, :, 0].diagonal(dim1=1, dim2=2).copy_(torch.linalg.vecdot(q, k))

    recalled = torch.bmm(readers.flatten(1, 2), state).view(heads, size, 2, -1)
    identity = torch.eye(size, dtype=k.dtype, device=k.device)
    inverse = torch.linalg.solve_triangular(scores[:, :, 1], identity, upper=False, unitriangular=True)
    u = torch.bmm(inverse, (beta * v).sub_(recalled[:, :, 1]))
    state.mul_(decay.reshape(heads, keys, 1)).baddbmm_(writers.mT, u)
    return torch.bmm(scores[:, :, 0], u).add_(recalled[:, :, 0])


def _mild_block(g: Tensor) -> int:
    """The longest blocks, of 1, 2, 4... tokens, in none of which any channel decays by more than _MILD."""
    block = 1
    while g.shape[1] > 1 and (g := g[:, 0::2] + g[:, 1::2]).amin() >= -_MILD:
        block *= 2
    return block


def _decay_within(g: Tensor, block: int) -> Tensor:
    """Each token's decay since the start of its block, itself included."""
    if block == 1:
        return torch.exp(g, out=g.new_empty(g.shape))
    running_sum = g.new_ones(block, block).tril_()  # as a product it is several times faster than cumsum
    return (running_sum @ g.reshape(-1, block, g.shape[-1])).exp_().view(g.shape)


def _block_scores(readers: Tensor, k: Tensor, decay: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Each reader r times each writer s < r of its own block, decayed over (s, r], as [H,r,2,s].

    Also the writers: the keys, decayed until their block's end.
    """
    heads, size, keys = k.shape
    scores = k.new_zeros(heads, size, 2, size)
    if block == 1:
        return scores, k.clone(memory_format=torch.contiguous_format)
    writers = torch.div(k, decay, out=k.new_empty(k.shape)).view(-1, block, keys)
    within = torch.bmm(readers.view(-1, 2 * block, keys), writers.mT).view(heads, -1, block, 2, block)
    within *= k.new_ones(block, block).tril_(-1)[:, None]
    count = size // block
    scores.view(heads, count, block, 2, count, block).diagonal(dim1=1, dim2=4).copy_(within.movedim(1, -1))
    writers *= decay.view(-1, block, keys)[:, -1:]
    return scores, writers.view(k.shape)


def _merge_blocks(scores: Tensor, readers: Tensor, writers: Tensor, decay: Tensor) -> Tensor:
    """Fills in the scores across blocks, given each block's `decay`; returns the whole chunk's.

    Blocks are merged in pairs. Readers carry the decay since their block's start and writers the decay until its
    end, so the scores across a pair are one matrix product. Decays are only multiplied here, so however strong
    they are nothing overflows. On return both carry the decay for the whole chunk.
    """
    heads, size, keys = writers.shape
    half = size // decay.shape[1]
    while half < size:
        pairs = size // (2 * half)
        right = readers.view(-1, 2, 2 * half, keys)[:, 1]
        left = writers.view(-1, 2, half, keys)[:, 0]
        across = torch.bmm(right, left.mT).view(heads, pairs, 2 * half, half)
        blocks = scores.view(heads, pairs, 2, 2 * half, pairs, 2, half).diagonal(dim1=1, dim2=4)
        blocks[:, 1, :, 0] = across.permute(0, 2, 3, 1)
        left_decay, right_decay = decay.reshape(-1, 2, 1, keys).unbind(1)
        right *= left_decay
        left *= right_decay
        decay = left_decay * right_decay
        half *= 2
    return decay
