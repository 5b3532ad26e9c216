"""`record_module`: what a live module computes, as the golden for a port of it."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from weightsmith.reference.devices import exact_float32
from weightsmith.reference.programs.program import TOKENS, state_after
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.text import listing
from weightsmith.verification.golden.files import is_our_golden
from weightsmith.verification.golden.outside import STATE, OutsideGolden, for_any_model
from weightsmith.verification.live.borrowing import NarrowTypes, borrowed, is_scripted
from weightsmith.verification.live.layers import layers_of
from weightsmith.verification.live.values import Picker
from weightsmith.verification.record import Recording
from weightsmith.version import __version__

_WRITER, _US = "written_by", "weightsmith"
_REPEATABLE = {torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""How far two runs may differ, since a GPU adds in no fixed order."""


def record_module(
    module: nn.Module,
    file: str | Path,
    inputs: Tensor | Mapping[str, Tensor],
    *,
    call: Callable[..., Any] | None = None,
    layers: str | Iterable[nn.Module] | None = None,
    state: Callable[[Any], Tensor] | None = None,
) -> Recording:
    """Run `module` as for inference, and write its outputs and each layer's state as a golden.

    `inputs` is token ids, or tensors under the names that the transformers model takes. `call(module, **inputs)`
    replaces the plain call. `layers` is the list of layers or its path, if the module has not exactly one.
    `state(output)` picks the state out of what a layer returns. Warnings are also issued as Python's.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"expected a torch.nn.Module, found {type(module).__name__}.")
    with reporting_os_errors():
        path = _replaceable(file)
    given = _named(inputs)
    run = _LiveRun(module, given, call or _plain_call(module, given), layers_of(module, layers), state)
    gpus = {each.device.index for each in module.parameters() if each.is_cuda}
    with exact_float32(), torch.random.fork_rng(gpus):
        first, second = run.once(), run.once()
    entries = {**{name: values.detach().cpu().contiguous().clone() for name, values in given.items()}, **first.entries}
    dtype = str(first.dtype).removeprefix("torch.")
    oracle = f"the module {type(module).__name__} in {dtype}"
    for_any_model(OutsideGolden(name=str(file), oracle=oracle, entries=entries, dtype=dtype), given)  # As verify will.
    _require_same(first, second)
    with reporting_os_errors():
        _write(path, save(entries, {"oracle": oracle, "dtype": dtype, _WRITER: f"{_US} {__version__}"}))
    remarks = list(dict.fromkeys(first.warnings))
    if first.dtype != torch.float32:
        remarks.append(
            f"the module computes in {dtype}, so faults below that type's noise will pass. For a sharp check, "
            "build it in float32, load the weights into that, and use no autocast."
        )
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)
    tokens = given[TOKENS].numel() if TOKENS in given else 0
    return Recording(str(file), oracle, tokens, path.stat().st_size, tuple(remarks))


@dataclass(frozen=True)
class _Trace:
    entries: Mapping[str, Tensor]
    """The states in order, and then the outputs."""
    dtype: torch.dtype
    warnings: Sequence[str]


@dataclass(frozen=True)
class _LiveRun:
    module: nn.Module
    inputs: Mapping[str, Tensor]
    call: Callable[..., Any]
    layers: Sequence[nn.Module]
    state: Callable[[Any], Tensor] | None

    def once(self) -> _Trace:
        picker, types = self._picker(), NarrowTypes()
        ran: list[nn.Module] = []
        states: dict[str, Tensor] = {}

        def keep(layer: nn.Module, arguments: Any, output: Any) -> None:
            chosen = self.state(output) if self.state else output
            states[state_after(len(ran))] = picker.state(len(ran), chosen, self.state is not None)
            ran.append(layer)

        if any(map(is_scripted, self.layers)):
            raise InputError("TorchScript layers cannot be watched. Give the eager module, or layers=[].")
        with borrowed(self.module), ExitStack() as hooks:
            for layer in dict.fromkeys(self.layers):
                hooks.enter_context(layer.register_forward_hook(keep))
            with types:
                returned = self._called()
            outputs = picker.outputs(returned)
        self._require_in_order(ran)
        if taken := [name for name in outputs if name in self.inputs or STATE.fullmatch(name)]:
            raise InputError(f"the output {taken[0]} has the name of an input or a state. Rename it with call=.")
        return _Trace({**states, **outputs}, types.narrowest, picker.warnings)

    def _picker(self) -> Picker:
        tokens = self.inputs.get(TOKENS)
        first = next(iter(self.inputs.values())) if tokens is None else torch.atleast_2d(tokens)
        is_text = tokens is not None and all(each.shape == tokens.shape for each in self.inputs.values())
        if not is_text:
            return Picker(len(torch.atleast_1d(first)), 0, ())
        tables = (each.num_embeddings for each in self.module.modules() if isinstance(each, nn.Embedding))
        return Picker(len(first), first.shape[1], {rows for rows in tables if bool((first < rows).all())})

    def _called(self) -> Any:
        device = next((each.device for each in self.module.parameters() if not each.is_meta), None)
        copies = {name: values.detach().to(device, copy=True) for name, values in self.inputs.items()}
        try:
            return self.call(self.module, **copies)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{type(self.module).__name__} failed on {listing(list(copies))}: {type(error).__name__}: {error}"
            ) from error

    def _require_in_order(self, ran: Sequence[nn.Module]) -> None:
        places = {id(layer): place for place, layer in reversed(list(enumerate(self.layers)))}
        if list(map(id, ran)) != list(map(id, self.layers)):
            order = listing([str(places[id(layer)]) for layer in ran], 12) or "none"
            raise InputError(
                f"the {len(self.layers)} layers must each be called once and in order, and these were: {order}. "
                "Give layers= one entry for each call. A layer is seen when called as layer(x), not layer.forward(x)."
            )


def _named(inputs: object) -> dict[str, Tensor]:
    if isinstance(inputs, Tensor) and not inputs.is_floating_point():
        return {TOKENS: inputs}
    named = dict(inputs) if isinstance(inputs, Mapping) else {}
    if not named or not all(isinstance(name, str) and isinstance(each, Tensor) for name, each in named.items()):
        raise InputError(
            "inputs: expected a tensor of token ids, or a dict of tensors under the names that the transformers "
            'model takes, such as {"pixel_values": images}. Pass anything else to the module with call=.'
        )
    return named


def _plain_call(module: nn.Module, inputs: Mapping[str, Tensor]) -> Callable[..., Any]:
    """By name where the module has those names. One input can go by place; several could be mixed up."""
    takes: Iterable[str] = ()
    with suppress(ValueError):  # TorchScript has no signature.
        takes = inspect.signature(module.forward).parameters
    if inputs.keys() <= set(takes):
        return lambda own, **given: own(**given)
    if len(inputs) == 1:
        return lambda own, **given: own(*given.values())
    names = ", ".join(inputs)
    raise InputError(
        f"{type(module).__name__} takes {', '.join(takes)}, and the inputs are {names}. Say which is which: "
        f"call=lambda module, {names}: module(...)"
    )


def _require_same(first: _Trace, second: _Trace) -> None:
    for name, values in first.entries.items():
        one, other = (each.nan_to_num(0, 0, 0).clamp(min=-1e9) for each in (values, second.entries.get(name, values)))
        if one.shape != other.shape or (one - other).norm() > _REPEATABLE[first.dtype] * one.norm():
            raise InputError(
                f"two runs in eval mode differ, first at {name}, so no port could match them. Look for dropout "
                "that ignores self.training, for sampling, or for a cache that is kept between calls."
            )


def _replaceable(file: str | Path) -> Path:
    path = Path(os.path.realpath(os.path.expanduser(file)))
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_our_golden(path) or _is_own(path))):
        raise InputError(f"{path}: exists and is not a golden of ours, so it is not replaced. Name another file.")
    return path


def _is_own(path: Path) -> bool:
    with suppress(SafetensorError), safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        return "oracle" in metadata and metadata.get(_WRITER, "").startswith(f"{_US} ")
    return False


def _write(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
