"""Joins a family and a layout into one ordinary recipe, so that the planner sees a single grammar.

Every rule keeps the file and line that it was written at.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.leftovers import LEFTOVERS
from weightsmith.recipe.document import Located, validate
from weightsmith.recipe.files import RECIPE_FORMAT, label_of
from weightsmith.recipe.limits import MAX_RULES, MAX_YAML_DEPTH
from weightsmith.recipe.parts import LAYOUT_FILE, BlockUse, FamilyFiles, LayoutFiles
from weightsmith.recipe.renaming import Names, renamed
from weightsmith.support.errors import InputError

UNCHECKED = "no engine run"
_INHERITED = ("files", "partial", "serve", "serve_options", "quantize", "tensor_parallel", "quantized")


class NotInLayoutError(InputError):
    """The layout does not hold this family."""


def compose(
    family: FamilyFiles, layout: LayoutFiles, *, exceptions: bool = True, for_reading: bool = False
) -> tuple[Located, tuple[Path, ...]]:
    """The recipe, and the files that it is made of. Without the engine's `exceptions` it describes all the source.

    A layout may read a family that it does not write: the text half of one that it does.
    """
    own = layout.documents[-1]
    only, needs = (holder[key] if (holder := layout.inherited(key)) else () for key in ("only", "needs"))
    if only and family.name not in only and not for_reading:
        raise NotInLayoutError(f"the {layout.name} layout holds only {', '.join(only)}")
    overrides = dict(layout.overrides(family)) if exceptions else {}
    inliner = _Inliner(family, layout, _merged("omit", overrides.values()))
    # Later ones win: an engine's exception goes before the family, and the family before the layout's fallback.
    parts = [*layout.documents, *family.documents, *overrides.values()]
    top = _Site().knowing(*parts)
    rules = [
        *inliner.rules_of([*overrides.values(), *layout.documents], top),
        *_named(inliner.rules_of(family.documents, replace(top, in_family=True)), family, layout, overrides.values()),
        *_unchecked(family, layout),
        *_leftovers(own, layout),
    ]
    counts = _merged("let", family.documents)
    if lacking := [name for name in needs if name not in inliner.used or counts.get(name) == 0]:
        raise NotInLayoutError(
            f"the {layout.name} layout is for a model with {lacking[0]}, and the family {family.name} describes none"
        )
    recipe = _header(family, layout)
    blocks = list(inliner.blocks.values())
    merging = {"defaults": parts, "let": parts, "reverse_config": parts + blocks, "config_from_file": blocks + parts}
    for key, holders in merging.items():
        if merged := _merged(key, holders):
            recipe.adopt(key, merged, family.documents[-1])
    if adding := [block for block in blocks if "quantized" in block]:
        recipe.adopt("quantized", _merged("quantized", [recipe, *adding]), adding[0])
    recipe["rules"] = rules
    _drop_unread_names(recipe, () if only else _merged("let", family.documents))
    files = (*family.paths, *(folder / LAYOUT_FILE for folder in layout.folders), *overrides, *inliner.blocks)
    return recipe, files


def _header(family: FamilyFiles, layout: LayoutFiles) -> Located:
    own, (source, target) = layout.documents[-1], layout.ends
    recipe = Located(family.documents[-1].file, 1)
    recipe.update({"format": RECIPE_FORMAT, "architectures": family.architectures, "from": source, "to": target})
    recipe["checked"] = own.get("checked", {}).get(family.name, UNCHECKED)
    for key in _INHERITED:
        if holder := layout.inherited(key):
            recipe.adopt(key, holder[key], holder)
    if family.name in own.get("pipelined", ()):
        recipe["pipeline_parallel"] = True
    return recipe


def _drop_unread_names(recipe: Located, own: Collection[str]) -> None:
    """A layout defines names for all its blocks, of which this family may use few.

    The family's `own` stay, for lint. A layout for `only` some families need not read all that they tell others.
    """
    let = recipe.get("let", {})
    text = repr([value for key, value in recipe.items() if key != "let"])
    unmentioned = [name for name in let if name not in own and name not in text]
    while unread := [name for name in unmentioned if name in let and name not in repr(list(let.values()))]:
        for name in unread:
            del let[name]


def _named(rules: list[Any], family: FamilyFiles, layout: LayoutFiles, overrides: Iterable[Located]) -> list[Any]:
    """The family's rules under its own names and the engine's, in one form for each spelling."""
    rules = _renamed(rules, layout, _merged("published", family.documents), _merged("held", overrides))
    speller = next((document for document in reversed(family.documents) if "spellings" in document), None)
    if speller is None or not speller["spellings"]:
        return rules
    forms = {form: _on_sides(rules, layout, names, {}) for form, names in speller["spellings"].items()}
    return [speller.like({"forms": forms})]


def _renamed(rules: list[Any], layout: LayoutFiles, published: Names, held: Names) -> list[Any]:
    follows = (holder := layout.inherited("follows_published_names")) and holder["follows_published_names"]
    return _on_sides(_on_sides(rules, layout, published, published if follows else {}), layout, {}, held)


def _on_sides(rules: list[Any], layout: LayoutFiles, in_hf: Names, in_layout: Names) -> list[Any]:
    return renamed(rules, in_layout, in_hf) if layout.ends[1] == HF else renamed(rules, in_hf, in_layout)


def _merged(key: str, documents: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for document in documents for name, value in document.get(key, {}).items()}


def _leftovers(own: Located, layout: LayoutFiles) -> Iterator[Located]:
    for side in ({}, {"side": "to"}) if layout.ends[1] == HF else ({},):
        for why, patterns in LEFTOVERS.items():
            yield own.like({"drop": list(patterns), **side, "why": why})


def _unchecked(family: FamilyFiles, layout: LayoutFiles) -> Iterator[Located]:
    own = layout.documents[-1]
    if own.get("checked") and family.name not in own["checked"]:
        yield own.like({"warn": f"no engine's own parameters have confirmed the {layout.name} layout of this family"})


class _Site(Struct, frozen=True):
    """Where a rule stands."""

    in_family: bool = False
    depth: int = 0
    names: frozenset[str] = frozenset()
    """Those that the rules around it define."""

    def deeper(self) -> "_Site":
        return replace(self, depth=self.depth + 1)

    def knowing(self, *holders: Mapping[str, Any]) -> "_Site":
        tables = [holder.get(key) for holder in holders for key in ("each", "let", "defaults", "switches")]
        return replace(self, names=self.names.union(*(table for table in tables if isinstance(table, dict))))


class _Inliner:
    """Replaces each `block` rule by a group that holds the layout's rules for it."""

    def __init__(self, family: FamilyFiles, layout: LayoutFiles, omissions: Mapping[str, Located]) -> None:
        self.family, self.layout, self.omissions = family, layout, omissions
        self.blocks: dict[Path, Located] = {}
        self.used: set[str] = set()
        self.count = 0

    def rules_of(self, documents: Iterable[Located], site: _Site) -> list[Any]:
        listed = [(document, rule) for document in documents for rule in document.get("rules", ())]
        for document, rule in listed:
            if not isinstance(rule, Located):
                raise InputError(f"{document.at('rules')}: each rule must be a mapping, found {rule!r:.60}")
        return [self._rule(rule, site.deeper()) for _, rule in listed]

    def _rule(self, rule: Any, site: _Site) -> Any:
        if not isinstance(rule, Located):
            return rule  # The loader reports it.
        self.count += 1
        if self.count > MAX_RULES or site.depth > MAX_YAML_DEPTH:
            raise InputError(f"{rule.where}: blocks go round, or past the limit of {MAX_YAML_DEPTH} levels or of rules")
        if "block" in rule:
            return self._block(rule, site.knowing(rule))
        if "include" in rule:
            raise InputError(f"{rule.where}: families and layouts share rules through `block`, not `include`")
        if key := next((key for key in ("from", "fill") if key in rule and site.in_family), None):
            raise InputError(
                f"{rule.where}: a family lists blocks, and `{key}` would hold for one layout only. Put it in a block "
                "of that layout; for a whole recipe, give `from` and `to` at the top."
            )
        inner = {key: self._nested(rule[key], site.knowing(rule)) for key in ("rules", "forms") if key in rule}
        return rule.like({**rule, **inner})

    def _nested(self, held: Any, site: _Site) -> Any:
        if isinstance(held, dict):
            return {name: self._nested(rules, site.deeper()) for name, rules in held.items()}
        return [self._rule(rule, site.deeper()) for rule in held] if isinstance(held, list) else held

    def _block(self, rule: Located, site: _Site) -> Located:
        use = validate(rule, BlockUse)
        if use.held and site.in_family:
            raise InputError(f"{rule.at('held')}: `held` would be true of one layout only; put it in its override")
        found = self.layout.block(use.block)
        if found is None:
            raise NotInLayoutError(
                f"{rule.where}: the {self.layout.name} layout has no block `{use.block}` for {self.family.name}"
            )
        path, block = found
        self.blocks[path] = block
        self.used.add(use.block)
        towards_hf = self.layout.ends[1] == HF
        unset = {name: value for name, value in block.get("switches", {}).items() if name not in site.names}
        site = site.knowing(block)
        omission = block.like({"why": block["omit"]}) if block.get("omit") else self.omissions.get(use.block)
        if omission and not use.under:
            raise InputError(f"{rule.where}: {omission.file} omits this block, so it needs an `under` to drop")
        rules: list[Any] = []
        let = unset | _merged("let", [block, rule])
        if not omission or omission.get("when", True) is not True:
            rules = [*self.rules_of([block], replace(site, in_family=False)), *self.rules_of([rule], site)]
            rules = _renamed(rules, self.layout, use.published, use.held)
        elif let.keys().isdisjoint(re.findall(r"\w+", f"{use.when} {use.under}")):  # Nothing is left to read them.
            let = {}
        if omission:
            kept = [omission.like({"when": f"not ({omission['when']})", "rules": rules})] if rules else []
            rules = [omission.like({"drop": "**", **({"side": "to"} if towards_hf else {}), **omission}), *kept]
        names = (block.get("name", use.under), use.under) if towards_hf else (use.under, block.get("name", use.under))
        group = {
            "each": use.each,
            "defaults": block.get("defaults"),
            "let": let,
            "under": use.under if names[0] == names[1] else dict(zip(("from", "to"), names, strict=True)),
            "place": block.get("place"),
        }
        condition = {"when": use.when} if use.when is not True else {}
        inlined = rule.like({**{key: value for key, value in group.items() if value}, **condition, "rules": rules})
        inlined.title = f"{use.block}, from {label_of(path)}"
        if block.keys() & {"name", "place", "let", "defaults", "switches"}:  # A mistake may be in either file.
            inlined.where = f"{rule.where} with {label_of(path)}"
        return inlined
