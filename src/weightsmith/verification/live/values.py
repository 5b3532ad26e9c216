"""Picks a golden's entries out of what research code returns. Where there are two readings, it asks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.programs.program import LOGITS
from weightsmith.support.errors import InputError

_PER_TOKEN = (LOGITS, "logprobs")
_CALL = "call=lambda module, input_ids: "


@dataclass
class Picker:
    batch: int
    positions: int
    """Zero unless the input is tokens alone."""
    vocabularies: Collection[int]
    """The row counts of the embedding tables that could hold those tokens."""
    warnings: list[str] = field(default_factory=list)

    def state(self, layer: int, returned: Any, chosen: bool) -> Tensor:
        """`chosen` is whether the caller's own function has picked it."""
        if not (found := _numbers(returned)):
            raise InputError(f"layer {layer} gives no tensor of floats. Pick its state with state=lambda output: ...")
        first, *others = found.values()
        if any(other.shape == first.shape for other in others):
            raise InputError(
                f"layer {layer} returns several tensors of {list(first.shape)}. Say what its state is, as in "
                "state=lambda output: output[0], or output[0] + output[1] where the residual is carried apart."
            )
        if not chosen and first.ndim == 3 and first.shape[0] == first.shape[1] == self.batch > 1:
            self.warnings.append("the states were taken as [batch, positions, width]; their shape cannot confirm it.")
        return self._batch_first(f"the state of layer {layer}", first, "state=lambda output: output")

    def outputs(self, returned: Any) -> dict[str, Tensor]:
        """Under their own names if they have any. A tensor that has none is the logits."""
        found = _numbers(returned)
        if not found:
            raise InputError(
                f"the module returns {type(returned).__name__}, with no tensor of floats other than a loss. "
                f"Return the logits from a function of your own: {_CALL}..."
            )
        if not all(isinstance(name, str) for name in found):
            if len(found) > 1:
                shapes = ", ".join(str(list(each.shape)) for each in found.values())
                raise InputError(
                    f"the module returns several tensors without names: {shapes}. Pick the logits, as in "
                    f"{_CALL}module(input_ids)[0], or return a dict under transformers' names."
                )
            found = {LOGITS: next(iter(found.values()))}
        return {
            name: self._per_token(name, values) if name in _PER_TOKEN else _copied(values)
            for name, values in found.items()
        }

    def _per_token(self, name: str, values: Tensor) -> Tensor:
        """A classifier's logits are [batch, classes], and stay so."""
        values = self._batch_first(f"the output {name}", values, f"{_CALL}module(input_ids)")
        width = values.shape[-1]
        squeezed = values.shape == (self.batch, width) and width in self.vocabularies
        if self.positions <= 1 or not (squeezed or values.shape == (self.batch, 1, width)):
            return values
        self.warnings.append(
            f"the module gives {name} for one position, which was taken to be the last. To have all of them "
            "compared, make it return them, with call= if need be."
        )
        filled = torch.full((self.batch, self.positions, width), -torch.inf, dtype=values.dtype, device="cpu")
        filled[:, -1] = values.view(self.batch, width)
        return filled

    def _batch_first(self, what: str, values: Tensor, example: str) -> Tensor:
        """With a batch of one, every order of the axes holds the same numbers."""
        values = _copied(values)
        turned = values.ndim == 3 and len(values) != self.batch == values.shape[1]
        flat = values.ndim == 2 and self.positions > 1 and len(values) == self.batch * self.positions
        if not (turned or flat):
            return values
        if self.batch == 1:
            return values.view(1, -1, values.shape[-1])
        remedy = ".transpose(0, 1)" if turned else f".view({self.batch}, {self.positions}, -1)"
        raise InputError(
            f"{what} is {list(values.shape)}, and the batch of {self.batch} must come first. "
            f"Rearrange it, as in {example}{remedy}."
        )


def _numbers(returned: Any) -> dict[Any, Tensor]:
    """The tensors of floats, by name or by place. Losses are scalars and caches are nested, so both are left out."""
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    elif is_dataclass(returned) and not isinstance(returned, Mapping):
        returned = {name: getattr(returned, name) for name in returned.__dataclass_fields__}
    if not isinstance(returned, Mapping):
        returned = dict(enumerate(returned if isinstance(returned, tuple | list) else [returned]))
    return {
        name: each
        for name, each in returned.items()
        if isinstance(each, Tensor) and each.is_floating_point() and each.ndim
    }


def _copied(values: Tensor) -> Tensor:
    """The next layer may write into the original."""
    return values.detach().to("cpu", torch.float32, copy=True).contiguous()
