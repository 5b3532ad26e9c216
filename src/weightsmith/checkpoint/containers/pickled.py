"""PyTorch's `.bin`, `.pt` and `.pth` that hold a dict of tensors, which may be nested."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.containers.inert import Record, SavedTensor, load_saved
from weightsmith.checkpoint.containers.records import OddKey
from weightsmith.checkpoint.limits import MAX_DEPTH, MAX_NAME_LENGTH, MAX_TENSORS, check_limit
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.support.errors import InputError

_PLAIN_DATA = re.compile(
    r"collections\.(OrderedDict|Counter)|_codecs\.encode|builtins\.(set|bytearray|complex)"
    r"|torch\.(\w*(Storage|Tensor)|Size|device|(b?float|[qu]*int|complex|bits)\d\w*|bool|per_\w+)"
    r"|torch\.(cuda|storage)\.\w*(Storage|Tensor)|torch\.(_utils|_tensor)\._rebuild_\w+"
    r"|torch\.nn\.parameter\.Parameter|torch\.serialization\._get_layout"
)
_SETTINGS = re.compile(
    r"(?!numpy\.)([a-z_]\w*\.)+_?[A-Z]\w*(\.[A-Z]\w*)*|numpy\.(dtype|_?core\.multiarray\.scalar)|copy_?reg\._reconstructor"
    r"|datetime\.\w+|collections\.(defaultdict|deque)|builtins\.(object|dict|list|int|float|frozenset|range|slice)"
)
"""Classes, such as `argparse.Namespace`, which count as long as no tensor is inside. numpy's arrays may be weights."""
_MOST_REPEATS = 20_000  # A list that holds another twice, and so on, would double the names at every level.
_NOT_READABLE = {
    "_rebuild_meta_tensor_no_storage": "was saved from the meta device and has no data.",
    "_rebuild_qtensor": "has one of torch's quantised dtypes, which safetensors cannot hold.",
}


def read_pickled(path: Path) -> tuple[dict[str, StoredTensor], list[str], set[str]]:
    """The file's tensors, nested names joined with dots; its other entries; and the prefixes of nested dicts."""
    loaded = load_saved(path)
    foreign = [name for name in map(".".join, loaded.named) if not _PLAIN_DATA.fullmatch(name)]
    needed = next((name for name in foreign if not _SETTINGS.fullmatch(name)), None)
    if foreign and (needed := needed or _holder_of_a_tensor(loaded.value)):
        raise InputError(
            f"{path}: this pickle needs {needed}, and only weights are loaded, never code. "
            "If you trust it, load it yourself and save its state dict alone."
        )
    return _flatten(loaded.value, str(path))


def _holder_of_a_tensor(root: Any) -> str | None:
    """The class of an object that has a tensor somewhere inside, which ignoring the object would lose."""
    pending: list[tuple[Any, str | None]] = [(root, None)]
    seen: set[tuple[int, bool]] = set()
    while pending:
        value, holder = pending.pop()
        if type(value) is SavedTensor and holder:
            return holder
        if type(value) not in (Record, dict, list, tuple) or (mark := (id(value), holder is None)) in seen:
            continue
        seen.add(mark)
        if type(value) is Record:
            holder = holder or f"{value.module}.{value.name}"
            value = value.args, value.state, value.items, value.entries
        pending += ((each, holder) for each in (value.values() if type(value) is dict else value))
    return None


def _flatten(state: Any, where: str) -> tuple[dict[str, StoredTensor], list[str], set[str]]:
    if type(state) is not dict:
        kind = "Tensor" if type(state) is SavedTensor else type(state).__name__
        raise InputError(f"{where}: expected a dict of named tensors, found a {kind}.")
    tensors: dict[str, StoredTensor] = {}
    others, nests = [], set()
    for prefix, key, value in _Walk(where).leaves(state, "", 0):
        name = prefix + key
        if type(value) is not SavedTensor:
            refuse_odd_tensor(value, name, where)
            others.append(name)
            continue
        if name in tensors:
            raise InputError(f"{where}: two entries are both named {name} once nested keys are joined.")
        tensors[name] = value.stored(name)
        nests.add(prefix)
    return tensors, others, nests


def refuse_odd_tensor(value: Any, name: str, where: object) -> None:
    """A tensor that is not a view of a storage must not pass for one of the entries that are no tensors."""
    if type(value) is Record and value.name.startswith("_rebuild_"):
        cause = _NOT_READABLE.get(value.name, "is not a dense tensor. Save it with to_dense(), or as a plain tensor.")
        raise InputError(f"{where}: {name} {cause}")


class _Walk:
    def __init__(self, where: str) -> None:
        self.where, self.entries, self.repeats = where, 0, 0
        self.seen: set[int] = set()

    def leaves(self, state: Any, prefix: str, depth: int) -> Iterator[tuple[str, str, Any]]:
        check_limit(self.where, "levels of nesting", depth, MAX_DEPTH)
        self.entries += len(state)
        self.repeats += len(state) * (id(state) in self.seen)
        self.seen.add(id(state))
        check_limit(self.where, "entries", self.entries, MAX_TENSORS)
        check_limit(self.where, "entries that repeat others", self.repeats, _MOST_REPEATS + self.entries - self.repeats)
        for key, value in state.items() if type(state) is dict else enumerate(state):
            text = key.value if type(key) is OddKey and type(key.value) is str else str(key)
            check_limit(self.where, "characters in a name", len(prefix) + len(text), MAX_NAME_LENGTH)
            if type(value) in (dict, list, tuple) and value:
                yield from self.leaves(value, f"{prefix}{text}.", depth + 1)
            else:
                yield prefix, text, value
