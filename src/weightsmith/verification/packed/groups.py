"""Some rows of a matrix beside the source's, group by group, with the step of each group's grid."""

from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.scheme import Scheme
from weightsmith.reference.codecs.packed.terms import Terms

_ARITHMETIC = 3 * 2.0**-8
"""Quantisers divide, add and keep their scales in bfloat16."""
LEAST_STEP = 2.0**-16
"""Some give no group a finer one."""
_FP8_STEP, _FP4_STEP, _PLAIN_STEP = 0.092, 1 / 6, 2.0**-7
_FACTOR_ERROR, _PLAIN_REACH = 0.1, 4
TINY = 1e-30


def resolution_of(scheme: Scheme | None, terms: Terms | None) -> float:
    if scheme is None or terms is None:
        return _PLAIN_STEP
    if terms.levels.share:
        return _FP8_STEP if scheme.bits == 8 else _FP4_STEP
    return float(1 / (2 ** (scheme.bits - 1) - 0.5))


class Groups:
    """Its tensors are [rows, groups, values], or without the last."""

    def __init__(self, scheme: Scheme | None, terms: Terms | None, found: Tensor, right: Tensor, doubt: float) -> None:
        self.order = None
        if terms and terms.groups is not None:
            terms, self.order = _in_runs(terms)
            found, right = (torch.nn.functional.pad(each, (0, 1))[:, self.order] for each in (found, right))
        shape = (len(found), terms.scales.shape[1] if terms else 1, -1)
        self.terms, self.found, self.right, self.doubt = terms, found.view(shape), right.reshape(shape), doubt
        self.error = self.found - self.right
        self.energy, self.squares = squared(self.right), squared(self.error)
        self.largest, self.sizes = self.right.abs().amax(2), self.error.abs()
        self.worst = self.sizes.amax(2)
        self.stored = (terms.scales * terms.factor).abs() if terms else self.largest
        self.step = self._step(scheme) + doubt * (self.energy / self.right.shape[2]).sqrt()

    def _step(self, scheme: Scheme | None) -> Tensor:
        """From the source, since one from the stored scale would grow with a wrong scale."""
        resolution, terms = resolution_of(scheme, self.terms), self.terms
        if scheme is None or terms is None or resolution == _FP8_STEP:
            return resolution * (self.energy / self.right.shape[2]).sqrt() + LEAST_STEP * 2**-4
        stored = self.stored * (terms.levels.high * resolution if terms.levels.share else 1)
        if scheme.height != 1 or (not scheme.group and stored.shape[1] > 1):  # Other rows have a say in it.
            return stored
        own = self.largest * resolution  # A small group may share in the coarseness of scales that are quantised too.
        return own.maximum(stored.clamp(max=max(float(own.median()), LEAST_STEP)))

    def unclipped(self) -> tuple[Tensor, Tensor]:
        """The errors and the source's values, with zeros where a value lies past the end of its grid."""
        terms = self.terms
        assert terms
        outward = self.error * terms.scales[..., None].sign()
        kept = ~(_is_clipped(terms, terms.codes.view(outward.shape), outward) & (self.sizes > self.step[..., None]))
        return self.error * kept, self.right * kept

    def beyond_rescaling(self) -> Tensor:
        """For each row of a plain matrix, how many steps its worst value lies beyond what a factor's error explains."""
        excess = (self.sizes - _FACTOR_ERROR * self.right.abs()).amax(2) / self.step - _PLAIN_REACH
        return excess.amax(1).clamp(min=0)

    def beyond_nearest(self) -> Tensor:
        """For each row, how many stored steps its worst code lies beyond the nearest. Clipping does not count."""
        terms, stored = self.terms, self.stored
        assert terms
        levels, reach = terms.levels, self.largest if terms.biases is None else self.largest + terms.biases.abs()
        slack = (_ARITHMETIC + self.doubt) * reach + 2.0**-25 * levels.high + TINY
        slack = slack if terms.scale_errors is None else slack + terms.scale_errors
        sizes, worst = self.sizes, self.worst
        if levels.share:  # For floats the arithmetic's share is of each number.
            codes = terms.codes.view(sizes.shape).abs().mul_(levels.share).clamp_(min=levels.reach)
            sizes = sizes.addcmul_(codes, stored[..., None], value=-(1 + (_ARITHMETIC + self.doubt) / levels.share))
            slack, worst = slack - (_ARITHMETIC + self.doubt) * reach, sizes.amax(2)
        else:
            slack = slack + levels.reach * stored
        doubted, size = (worst > slack).flatten().nonzero()[:, 0], sizes.shape[2]

        def own(values: Tensor, width: int = 1) -> Tensor:
            return values.reshape(-1, width).index_select(0, doubted)

        codes, outward = own(terms.codes, size), own(self.error, size).mul_(own(terms.scales).sign())
        beyond = own(sizes, size).mul_(~_is_clipped(terms, codes, outward)).amax(1, keepdim=True) - own(slack)
        beyond /= own(self.step if levels.share else stored.minimum(self.step)) + TINY
        return torch.zeros(len(sizes)).scatter_reduce_(0, doubted // sizes.shape[1], beyond[:, 0], "amax")


def _is_clipped(terms: Terms, codes: Tensor, outward: Tensor) -> Tensor:
    """`outward` is the error, with the sign that it has in codes."""
    levels = terms.levels
    lowest = levels.low + (not levels.share and terms.biases is None)  # Some leave the lowest integer out.
    return ((codes >= levels.high) & (outward < 0)) | ((codes <= lowest) & (outward > 0))


def _in_runs(terms: Terms) -> tuple[Terms, Tensor]:
    """With the columns of each group side by side. Short groups are filled up from a column of zeros past the last."""
    assert terms.groups is not None
    count, columns = terms.scales.shape[1], len(terms.groups)
    sizes, ordered = terms.groups.bincount(minlength=count), terms.groups.argsort(stable=True)
    order = torch.full((count, int(sizes.max())), columns)
    order[torch.arange(order.shape[1]) < sizes[:, None]] = ordered
    codes = torch.nn.functional.pad(terms.codes, (0, 1))[:, order.flatten()]
    return replace(terms, codes=codes, groups=None), order.flatten()


def squared(values: Tensor) -> Tensor:
    """Summed over the last axis."""
    norms: Tensor = torch.linalg.vector_norm(values, dim=-1)
    return norms.square()
