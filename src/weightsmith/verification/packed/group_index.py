"""Whether each column has the scales of its own group. Neighbouring scales are so alike that noise hides a mix-up."""

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.forms import FORMS, Member
from weightsmith.reference.codecs.packed.terms import Terms
from weightsmith.verification.packed.matrices import Matrix
from weightsmith.verification.packed.measures import Right

_SAMPLED_ROWS, _SAMPLED_COLUMNS = 256, 512
_CLEARLY, _MANY = 4, 0.2


def may_have_an_index(matrix: Matrix) -> bool:
    return bool(
        matrix.module and matrix.module.scheme.group and Member.GROUPS in FORMS[matrix.module.scheme.form].endings
    )


def is_misgrouped(matrix: Matrix, right: Right) -> bool:
    """If many columns come clearly nearer to the source's with another group's scales."""
    span = 0, min(matrix.rows, _SAMPLED_ROWS)
    if not (may_have_an_index(matrix) and (terms := matrix.terms(*span))):
        return False
    chosen = slice(None, None, max(1, matrix.columns // _SAMPLED_COLUMNS))
    costs = group_costs(terms, right(*span), chosen)
    own, best = costs.gather(1, terms.group_of_each_column[chosen, None])[:, 0], costs.amin(1)
    return bool((own - best > _CLEARLY * best / span[1]).float().mean() > _MANY)


def group_costs(terms: Terms, right: Tensor, chosen: slice = slice(None)) -> Tensor:
    """[columns, groups]: the squared error that each column's codes would have in each group.

    It is taken in codes, whose noise is the same in every group. In values, smaller scales would shrink the noise.
    """
    codes, wanted = terms.codes[:, chosen].T.double(), right[:, chosen].T.double()
    inverse = (1 / terms.scales.double()).nan_to_num(0, 0, 0)
    zeros = torch.zeros_like(inverse) if terms.zeros is None else terms.zeros.double()
    own = wanted.square() @ inverse.square() + 2 * wanted @ (inverse * zeros) + zeros.square().sum(0)
    return own - 2 * (codes * wanted) @ inverse - 2 * codes @ zeros + codes.square().sum(1, keepdim=True)
