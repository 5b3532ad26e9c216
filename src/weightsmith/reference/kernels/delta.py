"""The delta rule with a decay per key channel (Kimi Delta Attention), in float32.

B sequences of T tokens, H heads, keys of size K and values of size V. From S = 0 [K, V], in each head:

    S <- diag(exp g) S;   u = beta * (v - S^T k);   S <- S + k u^T;   o = S^T q
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from weightsmith.reference.kernels.dispatch import Form, by_best_form

# Far below float32's rounding error for unit keys. Smaller factors breed denormals, which are slow.
_NEGLIGIBLE = 1e-18
# The strongest decay that may be divided out again. It is far from overflow, and being a running product it
# carries no more rounding than a weak one.
_MILD = 1e-17
_CHUNKS_AT_ONCE = 8  # Fewer, larger operations, on buffers that still fit in cache.


def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """q, k (normalised and scaled) and log decay g [B,T,H,K], v [B,T,H,V], beta [B,T,H] -> o [B,T,H,V]."""
    return by_best_form(_triton_form, chunked_delta, q, k, v, g, beta)


def _triton_form() -> Form:
    from weightsmith.reference.kernels.delta_triton import triton_delta

    return triton_delta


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


def chunked_delta(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, chunk: int = 16) -> Tensor:
    """A triangular solve inside each chunk of C tokens (a power of two), and the recurrence between them."""
    batch, length, heads, values = v.shape
    # Zeroed, since threads that fault its pages in a chunk at a time wait for each other.
    o = v.new_zeros(batch, length + -length % chunk, heads, values)
    with torch.inference_mode():  # it makes the many views cheaper
        for *inputs, outputs in zip(q, k, v, g, beta[..., None], o, strict=True):
            sequence, places = _Sequence(chunk, k, v), iter(outputs.transpose(0, 1).split(chunk, 1))
            for parts in zip(*(_spans(x, chunk) for x in inputs), strict=True):
                sequence.advance(places, *parts)
    return o[:, :length]


def _spans(x: Tensor, chunk: int) -> list[Tensor]:
    """[T,H,n] as several [H,N,C,n]. The last is filled up with tokens of zeros, which leave the state alone."""
    span = _CHUNKS_AT_ONCE * chunk
    whole = len(x) - len(x) % span
    rest = pad(x[whole:], (0, 0, 0, 0, 0, -len(x) % span))
    stacks = (part.unflatten(0, (-1, _CHUNKS_AT_ONCE, chunk)).movedim(3, 1) for part in (x[:whole], rest))
    return [each for stack in stacks for each in stack]


class _Sequence:
    """The state, with buffers for N chunks and views of them: making those anew would cost a quarter of the time.

    Token r reads the state twice, with q and with k; that is the axis of 2. Token s writes with beta * k.
    Readers are decayed since their chunk's start and writers until its end. A score [H,N,r,2,s] is reader r
    times writer s <= r of the same chunk, decayed over (s, r].
    """

    def __init__(self, size: int, k: Tensor, v: Tensor) -> None:
        heads, keys, values = *k.shape[2:], v.shape[-1]
        self.state = k.new_zeros(heads, keys, values)
        self.decay, self.writers = k.new_empty(2, heads, _CHUNKS_AT_ONCE, size, keys)
        self.readers, self.scores = (k.new_empty(heads, _CHUNKS_AT_ONCE, size, 2, n) for n in (keys, size))
        self.recalled = k.new_empty(heads, 2 * size, values)
        self.work, self.u = k.new_empty(2, heads, size, values)
        self.causal = k.new_ones(size, size).tril_()[:, None].repeat(1, 2, 1)
        self.identity = torch.eye(size, dtype=k.dtype, device=k.device)
        self.chunk_decay: Tensor = self.decay[:, :, -1:]
        self.q_readers, self.k_readers = self.readers.unbind(3)
        self.q_recalled, self.k_recalled = self.recalled.unflatten(1, (size, 2)).unbind(2)
        q_scores, self.k_scores = self.scores.unbind(3)
        by_chunk = (self.readers.flatten(2, 3), q_scores, self.chunk_decay.mT, self.writers.mT)
        self.chunks = list(zip(*(x.unbind(1) for x in by_chunk), strict=True))
        self.mild = True
        """Whether the last chunks' decay was, which is the best guess for the next."""

    def advance(self, places: Iterator[Tensor], q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> None:
        """Moves the state past inputs [H,N,C,n], and writes each chunk's o [H,C,V] to the next of `places`."""
        if not (self.mild and self._by_division(q, k, g, beta)):
            self._by_merging(q, k, g, beta)
        k_scores = self.k_scores.contiguous()  # quicker than the copy that the solver would make
        inverses = solve_triangular(k_scores, self.identity, upper=False, left=False, unitriangular=True)
        for (readers, q_scores, decay, writers), inverse, values, out in zip(
            self.chunks, inverses.unbind(1), v.unbind(1), places, strict=False
        ):
            torch.bmm(readers, self.state, out=self.recalled)
            torch.bmm(inverse, torch.sub(values, self.k_recalled, out=self.work), out=self.u)
            torch.add(self.q_recalled, torch.bmm(q_scores, self.u, out=self.work), out=out)
            self.state.mul_(decay).baddbmm_(writers, self.u)

    def _by_division(self, q: Tensor, k: Tensor, g: Tensor, beta: Tensor) -> bool:
        """Fills decay, readers, writers and scores, unless the decay is not mild."""
        decay = torch.exp(g, out=self.decay).cumprod_(2)
        if not self._is_mild():
            return False
        self._decay_readers(q, k, decay)
        torch.div(k, decay, out=self.writers).mul_(beta)
        readers, scores = (x.flatten(2, 3).flatten(0, 1) for x in (self.readers, self.scores))
        torch.bmm(readers, self.writers.flatten(0, 1).mT, out=scores)
        self.scores *= self.causal
        self.writers *= self.chunk_decay
        return True

    def _by_merging(self, q: Tensor, k: Tensor, g: Tensor, beta: Tensor) -> None:
        """The same for any decay, since it is only ever multiplied.

        Blocks of 1, 2, 4... tokens are merged in pairs. Readers carry the decay since their block's start and
        writers the decay until its end, so the scores across a pair are one matrix product.
        """
        size, keys = k.shape[2:]
        readers, writers, scores = self.readers, torch.mul(k, beta, out=self.writers), self.scores.zero_()
        scores[..., 0, :].diagonal(dim1=2, dim2=3).copy_(torch.mul(q, writers, out=self.decay).sum(-1))
        self._decay_readers(q, k, torch.exp(g, out=self.decay))
        half = 1
        while half < size:
            pairs = size // (2 * half)
            right = readers.view(-1, 2, 2 * half, keys)[:, 1]
            left = writers.view(-1, 2, half, keys)[:, 0]
            across = torch.bmm(right, left.mT).view(-1, pairs, 2 * half, half)
            blocks = scores.view(-1, pairs, 2, 2 * half, pairs, 2, half).diagonal(dim1=1, dim2=4)
            blocks[:, 1, :, 0] = across.permute(0, 2, 3, 1)
            left_decay, right_decay = self.decay.view(-1, 2, half, keys)[:, :, -1:].unbind(1)
            right *= left_decay
            left *= right_decay
            right_decay *= left_decay  # a block's last token holds the whole block's
            half *= 2
        for decayed in (scores, readers, writers):
            torch.hardshrink(decayed, _NEGLIGIBLE, out=decayed)
        self.mild = self._is_mild()

    def _decay_readers(self, q: Tensor, k: Tensor, decay: Tensor) -> None:
        torch.mul(q, decay, out=self.q_readers)
        torch.mul(k, decay, out=self.k_readers)

    def _is_mild(self) -> bool:
        return self.chunk_decay.amin().item() >= _MILD
