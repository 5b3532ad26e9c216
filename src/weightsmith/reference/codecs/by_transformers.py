"""Which modules transformers quantises: by its own rule for the fp8 method, and by that of compressed-tensors."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from weightsmith.checkpoint.quantization import Quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import module_of
from weightsmith.reference.codecs.claims import Claim, Interpretation, NameList
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight

_LOADER = "transformers"
_CLASS_BY_ROLE = {EMBEDDING_ROLE: "Embedding", "router.weight": "Router"}  # Any other is a Linear.


def reads(scheme: Quantization) -> bool:
    """In the fp8 method it knows no `weight_scale`, and takes blocks of 128 where the config gives none."""
    return scheme.method != "fp8" or (scheme.fp8 is not None and scheme.fp8.strategy == "block")


def interpret(binding: Binding, scheme: Quantization) -> Interpretation:
    if scheme.method != "fp8":
        lists = NameList(scheme.ignored.get("ignore", ())), [NameList(group.targets) for group in scheme.groups]
        return Interpretation(_LOADER, partial(_compressed_claims, binding, scheme, *lists))
    key = next(iter(scheme.ignored), "modules_to_not_convert")  # That one goes before `ignored_layers`.
    try:
        skipped = _Skipped(scheme.ignored[key]) if key in scheme.ignored else None
    except re.error as error:
        return Interpretation(_LOADER, lambda _: (), [(key, f"holds what is no regular expression ({error})")])
    return Interpretation(_LOADER, partial(_fp8_claims, binding, scheme, key, skipped))


class _Skipped:
    """An entry matches a name's end, or, as a regular expression, its start up to a dot."""

    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = set(entries)
        # A list may name every expert, so what is no pattern is looked up and not tried.
        patterns = (entry for entry in self.entries if not re.fullmatch(r"[\w.]*", entry))
        self.patterns = [re.compile(rf"(?:{pattern})(?:(?<=\.)|(?=\.|$))") for pattern in patterns]

    def __contains__(self, name: str) -> bool:
        starts = (name[: dot + extra] for dot, letter in enumerate(name) if letter == "." for extra in (0, 1))
        ends = (name[start:] for start in range(len(name) + 1))
        return not self.entries.isdisjoint((*starts, *ends)) or any(each.match(name) for each in self.patterns)


def _modules(binding: Binding, weight: Weight) -> list[str]:
    """Packed experts go by the names that they have one by one."""
    name = weight.name if weight.experts else binding.stored[weight.name].name
    name = weight.name if weight.role in (EMBEDDING_ROLE, HEAD_ROLE) else name  # A tied one is stored as the other.
    return [name.removesuffix(".weight").replace("{e}", str(expert)) for expert in range(weight.copies)]


def _fp8_claims(
    binding: Binding, scheme: Quantization, key: str, skipped: _Skipped | None, weight: Weight
) -> Iterator[Claim]:
    for module in _modules(binding, weight):
        if skipped is None:  # Only then is the head left out by itself.
            plain = weight.role == HEAD_ROLE
        else:  # Since its version 5, a layer's experts are one module.
            plain = module in skipped or bool(weight.experts and module_of(weight, 3) in skipped)
        yield Claim(module, None if plain or weight.role in _CLASS_BY_ROLE else scheme.groups[0], key)


def _compressed_claims(
    binding: Binding, scheme: Quantization, ignored: NameList, targets: Sequence[NameList], weight: Weight
) -> Iterator[Claim]:
    kind, groups = _CLASS_BY_ROLE.get(weight.role, "Linear"), list(zip(scheme.groups, targets, strict=True))
    for module in _modules(binding, weight):
        if module in ignored or kind in ignored.names:
            yield Claim(module, None, "ignore")
            continue
        # A whole name goes before a pattern, and that before a class.
        by_name = [group for group, own in groups if module in own.names] or [g for g, own in groups if module in own]
        by_class = [group for group, own in groups if kind in own.names]
        if by_name:
            yield Claim(module, by_name[0], by_name[0].targets_key)
        else:
            yield Claim(module, by_class[0], "ignore") if by_class else Claim(module, None, groups[0][0].targets_key)
