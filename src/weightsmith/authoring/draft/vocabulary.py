"""Names for the numbers in a draft, from the config. A number with several possible names stays a number."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from weightsmith.plan.expansion import BUILTINS

_SIZE_KEY = re.compile(r"size|dim|head|expert|group|rank|width|embd|inner|channels|vocab|^d_|_d_|^n_(positions|ctx)$")
_NOT_A_SIZE = re.compile(r"window|chunk|per_tok|top_?k|layer|block_size|_id$")
_HEAD_COUNT = re.compile(r"heads|^n_head$|attention_groups")
_HEAD_SIZE = re.compile(r"head_dim|per_head|head_size|d_head|d_kv")
_LAYER_COUNT = re.compile(r"^(num|n)_(hidden_|decoder_)?layers?$")
_MLP_WIDTH = re.compile(r"intermediate|ffn|inner|expert_dim|d_ff")
_ATTENTION = re.compile(r"(attn|attention|mixer)\.")
_WIDTHS = ("hidden_size", "n_embd", "d_model", "dim")


class Vocabulary:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = {key: value for key, value in config.items() if key.isidentifier() and key not in BUILTINS}
        whole = {key: value for key, value in self.config.items() if type(value) is int and value > 1}
        self.layer_counts = {key: value for key, value in whole.items() if _LAYER_COUNT.search(key)}
        sizes = {key: value for key, value in whole.items() if _SIZE_KEY.search(key) and not _NOT_A_SIZE.search(key)}
        for outer, settings in self.config.items():  # other layers' own head counts
            for key, value in settings.items() if isinstance(settings, dict) else ():
                if _HEAD_COUNT.search(key) and type(value) is int and value != whole.get(key, value):
                    sizes[f"{outer}[{json.dumps(key)}]"] = value
        self.definitions: dict[str, str] = {}
        """Names that the config lacks, for the recipe's `let`."""
        width = next((key for key in _WIDTHS if key in sizes), "")
        heads = next((key for key in ("num_attention_heads", "n_head", "n_heads") if key in sizes), "")
        if width and heads and not any(map(_HEAD_SIZE.search, sizes)) and sizes[width] % sizes[heads] == 0:
            self.definitions["head_dim"] = f"{width} // {heads}"
            sizes["head_dim"] = sizes[width] // sizes[heads]
        self.width, self.sizes = width, sizes
        self.tiers: list[dict[int, list[str]]] = [defaultdict(list), defaultdict(list)]
        for tier, text, value in self._expressions(heads):
            self.tiers[tier][value].append(text)
        self.ambiguous: dict[int, list[str]] = {}

    def _expressions(self, heads: str) -> Iterator[tuple[int, str, int]]:
        """(0 for plain or 1 for less likely, the expression, its value)."""
        sizes = self.sizes
        counts = [key for key in sizes if _HEAD_COUNT.search(key)]
        for key, value in sizes.items():
            yield 0, key, value
            multiples = (2, 3, 4) if key == self.width else (2,) if _MLP_WIDTH.search(key) else ()
            yield from ((1, f"{times} * {key}", times * value) for times in multiples)
        head_sizes = [key for key in sizes if _HEAD_SIZE.search(key)]
        for count, size in itertools.product(counts, head_sizes):
            family = _family(count)
            if _family(size) != (family if family in map(_family, head_sizes) else ""):
                continue
            if not (self.definitions and count == heads):  # that product is the width, by definition
                yield 0, f"{count} * {size}", sizes[count] * sizes[size]
            if count == heads or family:
                yield 1, f"2 * {count} * {size}", 2 * sizes[count] * sizes[size]
            elif heads:
                yield 1, f"({heads} + 2 * {count}) * {size}", (sizes[heads] + 2 * sizes[count]) * sizes[size]

    def size(self, value: int, tensor: str) -> int | str:
        """What to write for a size in this tensor."""
        found = next((tier[value] for tier in self.tiers if value in tier), [])
        if not _ATTENTION.search(tensor):
            found = [text for text in found if "head" not in text and "attention" not in text] or found * (value > 4)
        if len(found) > 1:
            self.ambiguous[value] = found
        return found[0] if len(found) == 1 else value

    def half_head(self, value: int) -> str | None:
        """For the axis that a RoPE permutation pairs with a 2. With it named, the count of heads can be inferred."""
        found = [key for key, size in self.sizes.items() if _HEAD_SIZE.search(key) and size == 2 * value]
        return f"{found[0]} // 2" if len(found) == 1 else None

    def count(self, value: int, tensor: str) -> int | str:
        """What to write for the length of a stack: of layers, if its index is the name's only one."""
        layers = [key for key, count in self.layer_counts.items() if count == value]
        return layers[0] if layers and len(re.findall(r"\{\w+\}|\.\d+\.", tensor)) == 1 else self.size(value, tensor)

    def padded(self, before: int, after: int, tensor: str) -> int | str:
        """A size that is `before` rounded up, by the smallest usual multiple that explains it."""
        name = self.size(before, tensor)
        multiple = next((m for m in (64, 128, 256, 512, 1024, 32, 16, 8) if -(-before // m) * m == after), 0)
        if after > before and multiple and isinstance(name, str):
            return f"round_up({name}, {multiple})"
        return self.size(after, tensor)

    def constants(self) -> dict[str, float]:
        """Factors and offsets that the config suggests."""
        found = {key: value for key, value in self.config.items() if type(value) is float and 0 < value < 1e30}
        for key, value in self.sizes.items():
            if key == self.width or _HEAD_SIZE.search(key):
                found |= {f"sqrt({key})": math.sqrt(value), f"1 / sqrt({key})": 1 / math.sqrt(value)}
        return found

    def number(self, value: float) -> int | float | str:
        """Short decimals stay: they equal some config value too often by chance."""
        names = [text for text, known in self.constants().items() if known == value]
        if len(names) == 1 and float(f"{value:.2g}") != value:
            return names[0]
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    def indices(self, numbers: Sequence[int], outermost: bool, tensor: str) -> str | list[int]:
        """What to write in `each` for these sorted layers or, if not `outermost`, experts."""
        chosen = list(numbers)
        if outermost:
            for key, count in self.layer_counts.items():
                for text, layers in self._layer_sets(key, count):
                    if layers == chosen:
                        return text
        if chosen == list(range(len(chosen))):
            return f"range({len(chosen) if outermost else self.size(len(chosen), tensor)})"
        if len(chosen) > 3 and chosen == list(range(chosen[0], chosen[-1] + 1)):
            return f"range({chosen[0]}, {chosen[-1] + 1})"
        return chosen

    def _layer_sets(self, key: str, count: int) -> Iterator[tuple[str, list[int]]]:
        layers = range(min(count, 1 << 15))
        yield f"range({key})", list(layers)
        among = f"[n for n in range({key}) if {{}}]".format
        for name, value in self.config.items():
            if isinstance(value, str) and re.fullmatch(r"[0-9]{1,6}(,[0-9]{1,6})+", value):
                name, value = f"integers({name})", [int(item) for item in value.split(",")]
            if not isinstance(value, list) or not value:
                continue
            if all(isinstance(item, str) for item in value) and len(value) >= count:
                for kind in dict.fromkeys(value):
                    yield among(f"{name}[n] == {json.dumps(kind)}"), [n for n in layers if value[n] == kind]
            elif all(type(item) is int for item in value) and re.search("layer|idx", name):
                yield name, value
                yield among(f"n not in {name}"), [n for n in layers if n not in value]
        for first, step in ((1, 1), (0, 2), (1, 2)):
            yield f"range({first}, {key}{f', {step}' * (step > 1)})", list(layers[first::step])


def _family(key: str) -> str:
    """`linear` for `linear_num_key_heads`: a count of heads goes with its own block's head size."""
    first = key.partition("_")[0]
    return "" if first in ("num", "n", "d", "head", "hidden", "attention") else first
