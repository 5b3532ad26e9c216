"""Loads a recipe file and its includes into a tree of validated rules."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xxhash
from msgspec import Struct, field
from msgspec.structs import replace

from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.writers.catalogue import GGUF_FILES, WRITERS
from weightsmith.recipe import schema
from weightsmith.recipe.document import Located, validate
from weightsmith.recipe.files import RELEASED, read_file
from weightsmith.recipe.limits import MAX_INCLUDE_DEPTH, MAX_RULES, MAX_YAML_DEPTH
from weightsmith.support.errors import InputError


class Rule(Struct, frozen=True, eq=False):
    spec: schema.RuleSpec
    where: str
    children: tuple["Rule", ...] = ()
    """The rules of a group or an include."""
    piece: schema.PieceSpec | None = None
    piece_where: str = ""
    forms: Mapping[str, tuple["Rule", ...]] = field(default_factory=dict)
    size: int = 1
    """How many rules it stands for, itself included."""

    def walk(self) -> Iterator["Rule"]:
        yield self
        for rules in (self.children, *self.forms.values()):
            for rule in rules:
                yield from rule.walk()


class Recipe(Struct, frozen=True):
    name: str
    """`recipes/...` for a bundled recipe, else the path as given."""
    spec: schema.RecipeSpec
    document: Located
    rules: tuple[Rule, ...]
    files: tuple[Path, ...]
    digest: str
    """Of the data in all its files, so comments and line endings do not count."""
    composed: bool = False
    """Whether it was made of a family and a layout."""
    bundled: bool = False

    @property
    def ends(self) -> tuple[str, str]:
        return self.spec.source, self.spec.target

    @property
    def layout(self) -> str:
        """The end that is not `hf`, where one is."""
        return self.spec.source if self.spec.target == HF else self.spec.target


def load_recipe(document: Located, path: Path) -> Recipe:
    """`path` is the file beside which includes are looked for."""
    spec = validate(document, schema.RecipeSpec)
    if spec.source == spec.target != HF:
        raise InputError(f"{document.at('to')}: `from` and `to` are both {spec.source}; give the new layout a name")
    if spec.files not in WRITERS:
        raise InputError(f"{document.at('files')}: `files` must be {' or '.join(WRITERS)}, found {spec.files!r:.60}")
    loader = _RuleLoader(path, document)
    rules = loader.rules(document, "rules", spec.rules, (path,), 0)
    keyed = (rule.where for top in rules for rule in top.walk() if isinstance(rule.spec, schema.KeyRule))
    if spec.files != GGUF_FILES and (where := next(keyed, None)):
        raise InputError(f"{where}: `metadata` needs `files: {GGUF_FILES}`, as no other file holds keys")
    placed = (rule.where for top in rules for rule in top.walk() if rule.spec.place)
    if spec.format == 1 and (where := next(placed, None)):
        raise InputError(f"{where}: `place` needs `format: 2` at the top of {document.file}")
    digest = xxhash.xxh3_128_hexdigest(json.dumps(list(loader.documents.values())).encode())
    return Recipe(document.file, spec, document, rules, tuple(loader.documents), digest)


class _RuleLoader:
    def __init__(self, path: Path, document: Located) -> None:
        self.documents = {path.resolve(): document}
        self.included: dict[tuple[Path, str, int, int], Rule] = {}
        self.count = 0

    def _charge(self, rules: int, where: str) -> None:
        self.count += rules
        if self.count > MAX_RULES:
            raise InputError(f"{where}: more than the limit of {MAX_RULES} rules, includes expanded")

    def read(self, path: Path) -> Located:
        key = path.resolve()
        if key not in self.documents:
            self.documents[key] = read_file(path)
        return self.documents[key]

    def rules(
        self, holder: Located, key: str, items: list[Any], trail: tuple[Path, ...], depth: int
    ) -> tuple[Rule, ...]:
        self._charge(len(items), holder.where)
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"{holder.where}: rules nest deeper than the limit of {MAX_YAML_DEPTH}")
        for item in items:
            if not isinstance(item, Located):
                raise InputError(f"{holder.at(key)}: each rule must be a mapping, found {item!r:.60}")
        return tuple(self._rule(item, trail, depth + 1) for item in items)

    def _rule(self, item: Located, trail: tuple[Path, ...], depth: int) -> Rule:
        if "block" in item:
            raise InputError(f"{item.where}: `block` belongs in a family's file, which has no `from` and no `to`")
        kind = next((kind for key, kind in schema.RULE_KINDS.items() if key in item), None)
        if kind is None:
            raise InputError(
                f"{item.where}: a rule needs one of {', '.join(schema.RULE_KINDS)}; found {', '.join(item) or 'no key'}"
            )
        spec, before = validate(item, kind), self.count
        if isinstance(spec, schema.Group):
            children = self.rules(item, "rules", spec.rules, trail, depth)
            return Rule(spec, item.where, children, size=1 + self.count - before)
        if isinstance(spec, schema.Forms):
            forms = {name: self.rules(item, "forms", rules, trail, depth) for name, rules in spec.forms.items()}
            return Rule(spec, item.where, forms=forms, size=1 + self.count - before)
        if isinstance(spec, schema.Include):
            return self._include(item, spec, trail, depth)
        if isinstance(spec, schema.Move):
            _check_move(item, spec)
        if isinstance(spec, schema.KeyRule):
            _check_keys(item, spec)
        if isinstance(spec, schema.Drop) and spec.restore and (not spec.equals or "*" in str(spec.drop)):
            raise InputError(f"{item.at('restore')}: `restore` needs `equals`, and plain names in `drop`")
        return Rule(spec, item.where)

    def _include(self, item: Located, spec: schema.Include, trail: tuple[Path, ...], depth: int) -> Rule:
        key, before = (trail[-1], spec.include, len(trail), depth), self.count
        if key in self.included:  # Reused, or includes of includes would take exponential time to refuse.
            self._charge(self.included[key].size - 1, item.where)
            return replace(self.included[key], spec=spec, where=item.where)
        path = _find_include(item, spec.include, trail)
        document = self.read(path)
        piece = validate(document, schema.PieceSpec)
        children = self.rules(document, "rules", piece.rules, (*trail, path), depth)
        self.included[key] = Rule(spec, item.where, children, piece, document.where, size=1 + self.count - before)
        return self.included[key]


def _find_include(item: Located, name: str, trail: tuple[Path, ...]) -> Path:
    where = item.at("include")
    if len(trail) > MAX_INCLUDE_DEPTH:
        raise InputError(f"{where}: includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}")
    for path in (trail[-1].parent / name, RELEASED / name):
        if len(name) < 256 and path.is_file():
            if any(path.samefile(outer) for outer in trail):
                raise InputError(f"{where}: {name} includes itself")
            return path
    raise InputError(f"{where}: found no {name} beside this file or among the bundled pieces")


def _check_keys(item: Located, keys: schema.KeyRule) -> None:
    for key, spec in keys.metadata.items():
        if len(spec.typed) > 1 or not (spec.typed or spec.ignore):
            raise InputError(f"{item.at('metadata')}: {key} needs one type, as in {{u32: 8}}; found {len(spec.typed)}")


def _check_move(item: Located, move: schema.Move) -> None:
    """The combinations of keys that a schema cannot state."""
    several = isinstance(move.source, dict) and len(move.source) > 1
    cut = isinstance(move.target, dict)
    faults = {
        "`from` needs its `shape`": isinstance(move.source, str) and move.shape is None,
        "with a mapping in `from`, shapes go there and not in `shape`": (
            isinstance(move.source, dict) and move.shape is not None
        ),
        "several sources need `concat: AXIS`": several and move.concat is None,
        "`concat` needs several sources": not several and move.concat is not None,
        "joined, stacked or unstacked tensors need a `to`": (
            bool(several or move.stack or move.unstack) and move.target is None
        ),
        "`split: AXIS` and a mapping of names to sizes in `to` go together": cut != (move.split is not None),
    }
    for message, found in faults.items():
        if found:
            raise InputError(f"{item.where}: {message}")
    listed = [spec.ops for side in (move.source, move.target) if isinstance(side, dict) for spec in side.values()
              if isinstance(spec, schema.SourceSpec | schema.TargetSpec)]  # fmt: skip
    for op in (op for ops in (move.ops, *listed) for op in ops if isinstance(op, schema.OpSpec)):
        given = [name for name in op.__struct_fields__ if name != "sizes" and getattr(op, name) is not None]
        if len(given) != 1:
            raise InputError(f"{item.at('ops')}: each entry of `ops` is one operation; found {given or 'none'}")
