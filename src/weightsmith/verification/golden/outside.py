"""A golden that any engine can write: a model's inputs and outputs by their names, and perhaps the states between."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from weightsmith.reference.programs.program import LOGITS, MASKED, TOKENS
from weightsmith.reference.programs.steps import DRAFT_LOGITS
from weightsmith.verification.evidence.expectations import Dense
from weightsmith.verification.golden.refusal import refuse

MOST_TOKENS = 32768
STATE = re.compile(r"hidden\.([0-9]{1,9})")
_LOGPROBS, _MASK = "logprobs", "attention_mask"
_MAIN_OUTPUTS = (LOGITS, _LOGPROBS, "last_hidden_state")


@dataclass(frozen=True, kw_only=True)
class OutsideGolden:
    """Which entries are inputs depends on the model, so they are kept as the file has them."""

    name: str
    oracle: str
    entries: Mapping[str, Tensor]
    dtype: str
    """What it says that it was computed in."""

    def runs(self, takes: Collection[str]) -> list["OutsideGolden"]:
        """It may hold several, each under a prefix such as `image.`."""
        prefixes = sorted({name.rpartition(".")[0] for name in self.entries if name.rpartition(".")[2] in takes})
        grouped: dict[str, dict[str, Tensor]] = {prefix: {} for prefix in prefixes or [""]}
        for name, values in self.entries.items():
            prefix = max((each for each in prefixes if name.startswith(f"{each}.")), key=len, default="")
            grouped.get(prefix, grouped[min(grouped)])[name.removeprefix(f"{prefix}.")] = values
        return [replace(self, entries=entries) for entries in grouped.values()]


@dataclass(frozen=True, kw_only=True)
class OutsideRun:
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Dense]
    """By the model's name for each, the main one first."""
    hidden: Mapping[int, Dense]
    """By layer."""
    precision: torch.dtype | None
    """The type that it was computed in, if narrower than float32."""
    warnings: tuple[str, ...]


def for_own_equations(golden: OutsideGolden) -> OutsideRun:
    """Those take tokens, and give logits and states at each."""
    path, entries = golden.name, dict(golden.entries)
    if TOKENS not in entries:
        refuse(path, "it has no input_ids")
    tokens = checked_tokens(path, entries.pop(TOKENS))
    (batch, positions), outputs = tokens.shape, {}
    hidden = {layer: Dense(each, of_stream=True) for layer, each in take_states(path, entries, tokens.shape).items()}
    name = LOGITS if LOGITS in entries else _LOGPROBS
    for output, entry, length in ((LOGITS, name, positions), (DRAFT_LOGITS, DRAFT_LOGITS, positions - 1)):
        if entry in entries:
            outputs[output] = Dense(per_position(path, entry, entries.pop(entry), (batch, length)), entry == _LOGPROBS)
    if not outputs:
        refuse(path, "it has neither logits nor logprobs")
    if _MASK in entries and not entries.pop(_MASK).all():
        refuse(path, "its attention_mask marks padding, and every position must be a real token")
    return _run(golden, {TOKENS: tokens}, outputs, hidden, entries.keys() - {_LOGPROBS})


def for_any_model(golden: OutsideGolden, takes: Collection[str]) -> OutsideRun:
    """What the model takes is an input, and any other entry of floats an output. Shapes are checked as it runs."""
    path, entries = golden.name, dict(golden.entries)
    inputs = {name: _as_input(path, name, entries.pop(name)) for name in golden.entries if name in takes}
    if not inputs:
        refuse(path, f"it has none of this model's inputs, such as {', '.join(sorted(takes, key=_is_minor)[:3])}")
    mask = inputs.get("decoder_attention_mask" if "decoder_input_ids" in inputs else _MASK)
    states = take_states(path, entries, None)
    hidden = {layer: Dense(_unpadded(each, mask), of_stream=True, whole=True) for layer, each in states.items()}
    names = sorted((name for name in entries if entries[name].is_floating_point()), key=_rank)
    outputs: dict[str, Dense] = {}
    for name in names:
        values, own = _unpadded(per_position(path, name, entries.pop(name), None), mask), name == _LOGPROBS
        if own and values.shape[-1] == 1:
            refuse(path, "its logprobs are of one label, and so are 0 whatever the weights. Give the logits")
        outputs.setdefault(LOGITS if own else name, Dense(values, own, whole=True))
    if not outputs:
        refuse(path, "it has no output, such as logits, logprobs or last_hidden_state")
    return _run(golden, inputs, outputs, hidden, entries)


def _is_minor(name: str) -> tuple[bool, str]:
    return not re.search(r"input_(ids|features)$|_values$", name) or "past" in name, name


def _rank(name: str) -> tuple[int, str]:
    return (*_MAIN_OUTPUTS, name).index(name), name


def _as_input(path: str, name: str, values: Tensor) -> Tensor:
    if name.endswith(TOKENS):
        return checked_tokens(path, values) if values.ndim < 3 else values.long()
    if values.is_floating_point() and values.isnan().any():
        refuse(path, f"its input {name} holds NaN")
    if name.endswith(("attention_mask", "type_ids", "position_ids")):
        values = torch.atleast_2d(values)
    return values.float() if values.is_floating_point() else values if values.dtype == torch.bool else values.long()


def _unpadded(values: Tensor, mask: Tensor | None) -> Tensor:
    """Engines differ in what they leave at padded positions."""
    fits = mask is not None and mask.shape == values.shape[:2]
    return values.masked_fill(mask[..., None] == 0, -torch.inf) if fits and mask is not None else values


def _run(
    golden: OutsideGolden,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Dense],
    hidden: Mapping[int, Dense],
    unused: Collection[str],
) -> OutsideRun:
    main = next(iter(outputs.values()))
    if inputs.keys() - {_MASK} == {TOKENS} and inputs[TOKENS].ndim == 2:
        tokens, given = inputs[TOKENS], main.values.amax(-1) > -torch.inf
        mixed = ((tokens != tokens[:, :1]).cumsum(1) > 0)[:, -given.shape[1] :]
        if not (mixed & given if mixed.shape == given.shape else mixed).any():
            refuse(golden.name, "it gives no output after two different tokens, so queries and keys would go untested")
    listed = ", ".join(sorted(unused)[:5])
    warnings = (f"the golden's {listed} was not compared: the name is not one of ours.",) if unused else ()
    precision = _precision(main, golden.dtype)
    return OutsideRun(inputs=inputs, outputs=outputs, hidden=hidden, precision=precision, warnings=warnings)


def checked_tokens(path: object, tokens: Tensor) -> Tensor:
    if tokens.is_floating_point() or tokens.ndim not in (1, 2) or not 0 < tokens.numel() <= MOST_TOKENS:
        refuse(path, f"input_ids must be 1 to {MOST_TOKENS} integers, as [batch, positions] or [positions]")
    found: Tensor = torch.atleast_2d(tokens).long()
    return found


def take_states(path: object, entries: dict[str, Tensor], shape: tuple[int, ...] | None) -> dict[int, Tensor]:
    states = [found for name in entries if (found := STATE.fullmatch(name))]
    return {int(found[1]): per_position(path, found[0], entries.pop(found[0]), shape) for found in states}


def per_position(path: object, name: str, values: Tensor, shape: tuple[int, ...] | None) -> Tensor:
    """[batch, positions, width]. With no `shape` to hold it to, any other axes count as positions."""
    if shape is None and values.numel() and values.ndim != 3:
        values = values.reshape(len(values) if values.ndim > 3 else 1, -1, values.shape[-1] if values.ndim else 1)
    values = values[None] if values.ndim == 2 else values
    if (
        values.ndim != 3
        or shape not in (None, values.shape[:2])
        or not values.is_floating_point()
        or values.itemsize < 2
    ):
        wanted = f" [{shape[0]}, {shape[1]}, width]" if shape else ""
        refuse(path, f"{name} is {values.dtype} {list(values.shape)}, expected floats{wanted}")
    if values.numel() and float(values.min()) < MASKED:
        values = values.masked_fill(values < MASKED, -torch.inf)
    if not values.numel() or not values.max() < torch.inf or values.max() == -torch.inf:
        refuse(path, f"{name} holds NaN or infinity, or nothing finite")
    return values


def _precision(logits: Dense, stated: str) -> torch.dtype | None:
    """Narrow logits stay on their type's grid when saved as float32, and so do the gaps between logprobs."""
    sample = logits.values[0, :64]
    for dtype in (torch.bfloat16, torch.float16):
        if stated.removeprefix("torch.") == str(dtype).removeprefix("torch.") or sample.dtype == dtype:
            return dtype
    telling = sample.isfinite().sum() >= 8 or (sample.isfinite() & (sample != sample.round())).any()
    for dtype in (torch.bfloat16, torch.float16):
        if telling and sample.to(dtype).to(sample.dtype).equal(sample):
            return dtype
    if logits.log_softmax:
        best = sample.double().topk(min(9, sample.shape[-1])).values
        gaps = (best[:, :1] - best[:, 1:]).flatten()
        gaps = gaps[gaps.isfinite() & (gaps > 0)]
        for dtype, grid in ((torch.bfloat16, 2**-9), (torch.float16, 2**-12)):
            on_grid = ((gaps / grid).round() * grid - gaps).abs() < 4e-6
            if len(gaps) >= 16 and on_grid.float().mean() > 0.8:
                return dtype
    return None
