"""Finds seeded inputs that a model runs on and that reach its towers, from its signature and its config.

Each candidate is tried on a run whose products give zeros.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.programs.program import TOKENS
from weightsmith.reference.streaming.media import MEDIA, Medium, companions
from weightsmith.reference.streaming.network import Network
from weightsmith.reference.streaming.outputs import first_tensor
from weightsmith.reference.transformers_config import Refused

Inputs = dict[str, Tensor]
Call = Callable[[Callable[..., Any], Mapping[str, Tensor]], Any]
"""Runs a method of the model, or raises Refused."""
_SHORT = 16


def seeded_inputs(network: Network, call: Call, tokens: Tensor | None, exact: bool, positions: int | None) -> Inputs:
    """With `exact`, the user chose the tokens, and none may be cut or changed. Raises Refused."""
    search = _InputSearch(network, call, tokens, exact, positions)
    media = [medium for medium in MEDIA if not network.takes.isdisjoint(medium.arguments)]
    text_alone = not media and network.module.can_generate() and "decoder_input_ids" not in network.takes
    if text_alone and tokens is not None and (exact or tokens.shape[1] + 2 <= (positions or 0)):
        return {TOKENS: tokens}  # The 2 is for models that count their positions from there.
    found = search.first_that_runs([]) if tokens is not None else None
    chosen: list[tuple[Medium, Inputs]] = []
    for medium in media:
        for candidate in medium.candidates(network.module.config, network.takes):
            if with_it := search.first_that_runs([*chosen, (medium, candidate)]):
                found = with_it
                chosen.append((medium, candidate))
                break
    found = found or search.first_that_runs([])
    if not found:
        raise search.refusal
    return found


class _InputSearch:
    def __init__(self, network: Network, call: Call, tokens: Tensor | None, exact: bool, positions: int | None) -> None:
        self.network, self.call, self.config = network, call, network.module.config
        self.tokens, self.exact, self.positions = tokens, exact, positions
        self.refusal = Refused(f"it takes {', '.join(sorted(network.takes)[:6])}")
        self._counts: dict[int, tuple[Inputs, int]] = {}

    def first_that_runs(self, media: list[tuple[Medium, Inputs]]) -> Inputs | None:
        given = {name: values for _, candidate in media for name, values in candidate.items()}
        with suppress(Refused):
            for text in self._texts(media):
                for others in companions(self.config, self.network.takes, text | given):
                    if (inputs := text | given | others) and self._runs(inputs):
                        return inputs
        return None

    def _runs(self, inputs: Inputs) -> bool:
        try:
            self.call(self.network.module, inputs)
        except Refused as refusal:
            self.refusal = refusal
            return False
        return True

    def _texts(self, media: list[tuple[Medium, Inputs]]) -> Iterator[Inputs]:
        """Placeholders for the media come first, so that all of the text depends on them."""
        if self.tokens is None:
            yield {}
            return
        ids: list[int] = []
        kinds: list[int] = []
        for medium, candidate in media:
            if (token := medium.token(self.config)) is not None:
                opening, closing = medium.brackets(self.config)
                count = self._count(medium, candidate)
                ids += [*opening, *[token] * count, *closing]
                kinds += [*[0] * len(opening), *[medium.kind] * count, *[0] * len(closing)]
        special = {medium.token(self.config) for medium in MEDIA}
        text = [each if self.exact or each not in special else 3 for each in self.tokens[0].tolist()]
        room = len(text) if self.exact else max(min(len(text), (self.positions or 1 << 30) - len(ids)), 2)
        for length in dict.fromkeys([room] if self.exact else [room, max(room - 2, 2), min(room, _SHORT)]):
            inputs = {TOKENS: torch.tensor([ids + text[:length]])}
            marks = self.network.takes & {"mm_token_type_ids", "token_type_ids"} if ids else ()
            yield inputs | {name: torch.tensor([kinds + [0] * length]) for name in sorted(marks)[:1]}

    def _count(self, medium: Medium, candidate: Inputs) -> int:
        """How many placeholders the model fills with this picture or sound."""
        if id(candidate) not in self._counts:
            self._counts[id(candidate)] = candidate, self._features(medium, candidate)
        return self._counts[id(candidate)][1]

    def _features(self, medium: Medium, candidate: Inputs) -> int:
        module = self.network.module
        owner = next((each for each in (module.base_model, module) if hasattr(each, medium.method)), None)
        if owner is None:
            return 1
        method = getattr(owner, medium.method)
        names = inspect.signature(method).parameters
        output = self.call(method, {name: values for name, values in candidate.items() if name in names})
        features = getattr(output, "pooler_output", None)
        features = output if features is None else features
        pieces = features if isinstance(features, list | tuple) else [features]
        return sum(found[..., 0].numel() for piece in pieces if (found := first_tensor(piece)) is not None)
