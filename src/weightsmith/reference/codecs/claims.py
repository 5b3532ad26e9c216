"""Holds what a `quantization_config` says of each module to the tensors, as the folder's loader would read it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.quantization import SCHEME_KEY, ModuleGroup, Quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import summary


@dataclass(frozen=True)
class Claim:
    """How a loader would build the module of one weight."""

    module: str
    """As the loader names it."""
    group: ModuleGroup | None
    """None for a plain one."""
    key: str
    """The setting that decides it."""
    refusal: str = ""
    """Why the loader would stop at this module, whatever its tensors are."""


@dataclass(frozen=True)
class Interpretation:
    """One loader's reading of the config."""

    loader: str
    claims: Callable[[Weight], Iterable[Claim]]
    """One for each module that holds a matrix, such as each expert's; none if this loader leaves it alone."""
    refusals: Sequence[tuple[str, str]] = ()
    """The keys that it would stop at, and why."""


class NameList:
    """A list of compressed-tensors: whole names, or regular expressions behind `re:` that match from the start."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.names = set(entries)
        self.patterns = [re.compile(entry[3:]) for entry in self.names if entry.startswith("re:")]

    def __contains__(self, name: str) -> bool:
        return name in self.names or any(pattern.match(name) for pattern in self.patterns)


def config_problem(key: str, explanation: str) -> Problem:
    full = f"{SCHEME_KEY}.{key}" if key else SCHEME_KEY
    return Problem(CONFIG_NAME, Mistake.STALE_CONFIG, f"{full} {explanation}", key=full)


def broken_patterns(scheme: Quantization) -> Iterator[Problem]:
    lists = {**scheme.ignored, **{group.targets_key: group.targets for group in scheme.groups}}
    for key, entries in lists.items():
        try:
            NameList(entries)
        except re.error as error:
            yield config_problem(key, f"holds {error.pattern!r:.80}, which is no regular expression: {error}")


def misreadings(
    binding: Binding, quantized: Mapping[str, Quantized], reading: Interpretation, passed_over: set[str]
) -> list[Problem]:
    """One problem for each key and kind of disagreement."""
    modules: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for weight in matrices(binding):
        found = quantized.get(weight.name)
        # A plugin's weight without a role may be no linear layer.
        if weight.name in passed_over or not (found or weight.role):
            continue
        for claim in reading.claims(weight):
            if disagreement := _disagreement(claim, found, reading.loader):
                modules[disagreement][claim.module] = None
    return [
        *(config_problem(key, f"{why}, so {reading.loader} refuses the folder") for key, why in reading.refusals),
        *(config_problem(key, text.format(summary(names))) for (key, text), names in modules.items()),
    ]


def matrices(binding: Binding) -> Iterator[Weight]:
    """Those that are a module's `weight`."""
    for weight in binding.model.weights.values():
        if len(weight.shape) == 2 and weight.name.endswith(".weight") and weight.name in binding.stored:
            yield weight


def _disagreement(claim: Claim, found: Quantized | None, loader: str) -> tuple[str, str] | None:
    """The key at fault, and a sentence with a place for the modules."""
    group = claim.group
    if claim.refusal:
        return claim.key, f"{claim.refusal}, so {loader} refuses {{}}"
    if found is None:
        plain = f"makes {loader} expect codes and scales for {{}}, where the weights are plain"
        return (claim.key, plain) if group else None
    if group is None:
        return claim.key, f"makes {loader} expect plain weights for {{}}, where the folder holds codes and scales"
    if group.weights != found.scheme:
        return claim.key, f"makes {loader} expect another scheme for {{}} than the one stored"
    if group.input_scales and not found.input_scale:
        return group.inputs_key, "says that inputs have stored scales, but there are none for {}"
    if found.input_scale and not group.input_scales:
        return group.inputs_key, "says that inputs have no stored scales, but there are some for {}"
    return None
