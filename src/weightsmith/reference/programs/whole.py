"""transformers' own code as a program, on a model that is loaded whole."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.model import Block, Model
from weightsmith.reference.programs.program import LOGITS, TOKENS, Conditions, Emitted
from weightsmith.reference.reader import Reader
from weightsmith.reference.run import Run
from weightsmith.reference.transformers_config import Refused, quietly, version
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class WholeProgram:
    network: Any
    layers: Sequence[torch.nn.Module]
    model: Model
    """Its blocks are the embedding, which gives nothing to compare, each layer, and the head."""
    output = LOGITS
    needs = ()
    lost_positions = 0
    naming = "transformers"

    @property
    def blocks(self) -> Sequence[Block]:
        return self.model.blocks

    def run(
        self, inputs: Mapping[str, Tensor], reader: Reader, observe: Callable[[Emitted], None], conditions: Conditions
    ) -> Mapping[str, Tensor]:
        tokens, weights = inputs[TOKENS], self.model.weights
        changed = weights if reader.rounding else reader.overrides.keys() & weights.keys()
        replaced = {name: Run(reader).tensor(weights[name]) for name in changed}
        outputs: list[Tensor] = []
        hooks = [
            layer.register_forward_hook(lambda _, __, out: outputs.append(out[0] if isinstance(out, tuple) else out))
            for layer in self.layers
        ]
        try:
            with quietly():
                logits = torch.func.functional_call(self.network, replaced, (tokens,), {"use_cache": False}).logits
        except Refused as refusal:
            raise InputError(f"{version()} loads this model, and cannot run it on token ids ({refusal}).") from None
        finally:
            for hook in hooks:
                hook.remove()
        for block, output in zip(self.blocks[1:], (*outputs[: len(self.layers)], logits), strict=True):
            values = output.float().reshape(*tokens.shape, -1)
            observe(Emitted(block, [(0, values)], values, peak=partial(_peak, values)))
        return {}


def _peak(values: Tensor) -> float:
    return float(values.abs().max())
