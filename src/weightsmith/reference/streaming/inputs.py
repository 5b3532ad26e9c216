"""Finds seeded inputs that a model runs on and that reach its towers, from its signature and its config.

Each candidate is tried on a run whose products give zeros.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.programs.program import TOKENS
from weightsmith.reference.streaming.companions import companions
from weightsmith.reference.streaming.intake import Inputs, Intake
from weightsmith.reference.streaming.media import MEDIA, Medium
from weightsmith.reference.streaming.network import Network
from weightsmith.reference.streaming.outputs import first_tensor
from weightsmith.reference.streaming.signals import signals
from weightsmith.reference.transformers_config import Refused

Call = Callable[[Callable[..., Any], Mapping[str, Tensor]], Any]
"""Runs a method of the model, or raises Refused."""
_SHORT, _SHORTEST, _LOW_IDS = 16, 4, 32


@dataclass(frozen=True)
class _Attached:
    medium: Medium
    inputs: Inputs
    places: int
    """How many placeholders the model fills with it."""


def seeded_inputs(network: Network, call: Call, tokens: Tensor | None, exact: bool, positions: int | None) -> Inputs:
    """With `exact`, the user chose the tokens, and none may be cut or changed. Raises Refused."""
    intake = Intake(network.entry, network.takes)
    search = _InputSearch(intake, call, tokens, exact, positions)
    media = [medium for medium in MEDIA if not network.takes.isdisjoint(medium.arguments)]
    if tokens is not None and not media and _is_plain_decoder(intake):
        fits = exact or tokens.shape[1] + 2 <= (positions or 0)  # The 2 is for models that count positions from there.
        if fits:
            return {TOKENS: tokens}
    found, chosen = None, list[_Attached]()
    for medium in media:
        for attached in search.attachments(medium):
            if with_it := search.first_that_runs([*chosen, attached]):
                found = with_it
                chosen.append(attached)
                break
    found = found or search.first_that_runs([])
    found = found or next(filter(None, (search.first_that_runs([], signal) for signal in signals(intake))), None)
    if not found:
        raise search.refusal()
    return found


def _is_plain_decoder(intake: Intake) -> bool:
    others = intake.first("decoder_input_ids", "protein_input_ids", "lang_ids") or intake.setting("num_codebooks")
    return intake.module.can_generate() and not others and {*intake.required} <= {TOKENS}


class _InputSearch:
    def __init__(self, intake: Intake, call: Call, tokens: Tensor | None, exact: bool, positions: int | None) -> None:
        self.intake, self.call = intake, call
        self.tokens, self.exact, self.positions = tokens, exact, positions
        self._reasons: list[str] = []

    def refusal(self) -> Refused:
        """With what the model said first, which was of the likeliest input."""
        wanted = self.intake.required or sorted(self.intake.takes)[:6]
        return Refused(next(iter(self._reasons), f"it takes {', '.join(wanted)}"))

    def attachments(self, medium: Medium) -> Iterator[_Attached]:
        has_places = self.tokens is not None and medium.token(self.intake) is not None
        for candidate in medium.candidates(self.intake):
            try:
                counts = self._places(medium, candidate) if has_places else [0]
            except Refused as refusal:
                self._reasons.append(str(refusal))
                continue
            yield from (_Attached(medium, candidate, count) for count in counts)

    def first_that_runs(self, media: Sequence[_Attached], signal: Inputs | None = None) -> Inputs | None:
        given = {name: values for attached in media for name, values in attached.inputs.items()} | (signal or {})
        for text in [{}] if signal else self._texts(media):
            for others in companions(self.intake, text | given):
                inputs = text | given | others
                if (text or given) and inputs.keys() >= {*self.intake.required} and self._runs(inputs):
                    return inputs
        return None

    def _runs(self, inputs: Inputs) -> bool:
        try:
            self.call(self.intake.module, inputs)
        except Refused as refusal:
            self._reasons.append(str(refusal))
            return False
        return True

    def _texts(self, media: Sequence[_Attached]) -> Iterator[Inputs]:
        """Placeholders for the media come first, so that all of the text depends on them."""
        if self.tokens is None:
            yield {}
            return
        ids: list[int] = []
        kinds: list[int] = []
        for attached in media:
            if attached.places and (token := attached.medium.token(self.intake)) is not None:
                opening, closing = attached.medium.brackets(self.intake)
                ids += [*opening, *[token] * attached.places, *closing]
                kinds += [*[0] * len(opening), *[attached.medium.kind] * attached.places, *[0] * len(closing)]
        marks = self.intake.first("mm_token_type_ids", "token_type_ids") if ids else None
        for text in self._wordings(self.tokens[0].tolist(), len(ids)):
            tokens = torch.tensor([ids + text])
            yield {TOKENS: tokens} | ({marks: torch.tensor([kinds + [0] * len(text)])} if marks else {})
            if not media and (books := self.intake.count("num_codebooks", default=1)) > 1 and not self.exact:
                yield {TOKENS: torch.cat([tokens.roll(book) for book in range(books)])}
        if media and not ids and not self.exact:  # Some take either a text or a sound.
            yield {}

    def _wordings(self, text: list[int], taken: int) -> Iterator[list[int]]:
        if self.exact:
            yield text
            return
        special = {medium.token(self.intake) for medium in MEDIA}
        special.add(self.intake.setting("video_token_id", "video_token_index"))
        text = [3 if each in special else each for each in text]
        room = max(min(len(text), (self.positions or 1 << 30) - taken), 2)
        for length in dict.fromkeys(
            [room, max(room - 2, 2) if room + taken == self.positions else room, min(room, _SHORT)]
        ):
            yield text[:length]
        for length in () if taken else (_SHORT, _SHORTEST):  # The table that reads them may be a smaller one.
            yield [each % _LOW_IDS for each in text[:length]]

    def _places(self, medium: Medium, candidate: Inputs) -> list[int]:
        module = self.intake.module
        owner = next((each for each in (module.base_model, *module.modules()) if hasattr(each, medium.method)), None)
        stated = self.intake.count("num_query_tokens", "image_seq_length", default=1)
        if owner is None:
            return [stated]
        method = getattr(owner, medium.method)
        names = inspect.signature(method).parameters
        beside = next(companions(self.intake, candidate))
        output = self.call(method, {name: values for name, values in (beside | candidate).items() if name in names})
        features = getattr(output, "pooler_output", None)
        features = output if features is None else features
        pieces = features if isinstance(features, list | tuple) else [features]
        counts = [found[..., 0].numel() for piece in pieces if (found := first_tensor(piece)) is not None]
        return list(dict.fromkeys([sum(counts), *counts[:1], stated]))
