"""Reads YAML into plain data that remembers its lines. Safe: no tags, and bounded size and depth."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from weightsmith.recipe.limits import MAX_FILE_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES
from weightsmith.support.errors import InputError

T = TypeVar("T")

# YAML 1.2's scalars: `1e-5` is a number, while `no`, `on` and `1:30` are text.
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")


class Located(dict[str, Any]):
    """A YAML mapping with its place: `where` is `file:line`, and `places` has each key's."""

    def __init__(self, file: str, line: int) -> None:
        self.file, self.where = file, f"{file}:{line}"
        self.places: dict[str, str] = {}
        self.title = ""
        """A comment to print above it."""

    def at(self, key: str) -> str:
        return self.places.get(key, self.where)

    def like(self, entries: Mapping[str, Any]) -> "Located":
        """Other entries, at the same place."""
        made = Located(self.file, 0)
        made.where, made.places = self.where, dict(self.places)
        made.update(entries)
        return made

    def adopt(self, key: str, value: Any, written_in: "Located") -> None:
        self[key], self.places[key] = value, written_in.at(key)


def read_document(path: Path, label: str | None = None) -> Located:
    """The mapping at the top of a YAML file. `label` stands for the file in messages."""
    label = label or str(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{label}: cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{label}: is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for a YAML file")
    try:
        return _DocumentBuilder(label, yaml.parse(data, yaml.CSafeLoader)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        near = b"\n".join(data.splitlines()[max(line - 2, 0) : line]).decode(errors="replace")[-160:]
        raise InputError(
            f"{label}:{line}: not valid YAML: {error.problem}, near {near!r}. Use plain spaces, not tabs or "
            "no-break spaces, and quote text that starts with * or {, or holds { or , inside brackets."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{label}: not YAML text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None


def validate(mapping: Located, kind: type[T]) -> T:
    """`mapping` as a msgspec struct, or an error at the line of the offending key."""
    try:
        return msgspec.convert(mapping, kind)
    except msgspec.ValidationError as error:
        import difflib

        message = str(error).replace("`$.", "`").replace("Object contains unknown field", "unknown key")
        message = message.replace("Object missing required field", "missing key")
        named = re.search(r"at `\$\.(\w+)", str(error)) or re.search(r"unknown field `(.*)`", str(error))
        key = named[1] if named else ""
        if key not in (known := kind.__struct_encode_fields__) and key:  # type: ignore[attr-defined]
            near = difflib.get_close_matches(key, known, 1)
            message += f"; did you mean `{near[0]}`?" if near else f"; the keys here are {', '.join(known)}"
        raise InputError(f"{mapping.at(key)}: {message}") from None


class _DocumentBuilder:
    def __init__(self, label: str, events: Iterator[Any]) -> None:
        self.label, self.events = label, events
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, how many values it holds, its height
        self.count = 0
        self.deepest = 0

    def document(self) -> Located:
        documents = [
            self._value(next(self.events), 0) for event in self.events if isinstance(event, yaml.DocumentStartEvent)
        ]
        documents = [document for document in documents if document is not None]
        if len(documents) != 1 or not isinstance(documents[0], Located):
            raise InputError(f"{self.label}:1: expected one YAML mapping, starting with `format:`")
        return documents[0]

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.label}:{event.start_mark.line + 1}: {message}")

    def _charge(self, event: Any, values: int, depth: int) -> None:
        self.count += values
        self.deepest = max(self.deepest, depth)
        if self.count > MAX_YAML_VALUES:
            raise self._error(event, f"more than the limit of {MAX_YAML_VALUES} values, aliases expanded")
        if depth > MAX_YAML_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_YAML_DEPTH}")

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._error(event, f"*{event.anchor} names no earlier anchor; quote it if it is a pattern")
            value, size, height = self.anchors[event.anchor]
            self._charge(event, size, depth + height)
            return value
        if event.tag not in (None, "!"):
            raise self._error(event, f"YAML tags such as {event.tag} are not allowed")
        before, outer_deepest, self.deepest = self.count, self.deepest, depth
        self._charge(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else _plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self._value(item, depth + 1))
        else:
            value = self._mapping(event, depth)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.count - before, self.deepest - depth)
        self.deepest = max(self.deepest, outer_deepest)
        return value

    def _mapping(self, start: Any, depth: int) -> Located:
        mapping = Located(self.label, start.start_mark.line + 1)
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be text; quote it if it starts with { or *")
            key = event.value
            if key in mapping:
                raise self._error(
                    event, f"`{key}` is already given on line {mapping.at(key).rpartition(':')[2]}; keep one"
                )
            mapping[key] = self._value(next(self.events), depth + 1)
            mapping.places[key] = f"{self.label}:{event.start_mark.line + 1}"  # type: ignore[union-attr]
        return mapping


def _plain_scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
