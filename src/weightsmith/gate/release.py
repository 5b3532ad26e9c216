"""Reads a release list: a YAML file that names a team's checkpoints, recipes and goldens."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec

from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.gate.case import Case
from weightsmith.recipe.document import Located, read_document, validate
from weightsmith.support.errors import InputError
from weightsmith.support.versions import require_readable

RELEASE_FORMAT = 1
_CONVERSION_KEYS = ("recipe", "tp", "pp", "dequantize", "quantize")
_OF_THE_SOURCE = {"source_layout": "from", "source_config": "config", "source_revision": "revision"}
"""As `verify` and as `convert` call them."""

_Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]+\Z")]


class _List(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    cases: list[Any]


class _ListedCase(msgspec.Struct, forbid_unknown_fields=True):
    """An optional key defaults to "" and takes no null, so that `golden:` left blank is an error."""

    name: _Text = ""
    source: _Text = ""
    converted: _Text = ""
    golden: _Text = ""
    to: _Text = ""
    from_layout: _Text = msgspec.field(name="from", default="")
    recipe: _Text = ""
    base: _Text = ""
    config: _Text = ""
    revision: _Text = ""
    source_layout: _Text = ""
    source_config: _Text = ""
    source_revision: _Text = ""
    plugin: _Text = ""
    tp: Annotated[int, msgspec.Meta(ge=1)] = 1
    pp: Annotated[int, msgspec.Meta(ge=1)] = 1
    ep: bool = False
    redundant_experts: Annotated[int, msgspec.Meta(ge=0)] = 0
    dtype: _Text = ""
    dequantize: bool = False
    quantize: _Text = ""
    weights_only: bool = False
    ray: _Text = ""
    max_kl: float | _Text = ""
    allow: _Text | tuple[_Text, ...] = ()


def read_release(path: Path) -> list[Case]:
    document = read_document(path)
    require_readable(document.at("format"), "release list", document.get("format"), RELEASE_FORMAT)
    if not document.get("cases") and document.keys() <= {"format", "cases"}:
        raise InputError(f"{document.at('cases')}: `cases` lists nothing, so nothing was checked")
    validate(document, _List)
    cases: dict[str, Case] = {}
    for mapping in document["cases"]:
        if not isinstance(mapping, Located):
            raise InputError(f"{document.at('cases')}: expected entries like `- source: PATH`, found {mapping!r}")
        case = _case(mapping, path.absolute().parent)
        if cases.setdefault(case.name, case) is not case:
            raise InputError(f"{mapping.where}: a case is already called {case.name!r}. Give each its own `name`.")
    return list(cases.values())


def _case(mapping: Located, folder: Path) -> Case:
    entry = validate(mapping, _ListedCase)
    _require_coherent(mapping, entry)

    def existing(key: str) -> Path | None:
        if key not in mapping:
            return None
        path = _beside(folder, mapping[key])
        if not path.exists():
            raise InputError(f"{mapping.at(key)}: {path} does not exist. Paths are relative to this file.")
        return path

    def path_or_hub_id(key: str) -> str | None:
        if key not in mapping:
            return None
        return str(mapping[key] if _is_hub_id(mapping[key], folder) else existing(key))

    parallelism = Parallelism(entry.tp, entry.pp, entry.ep, entry.redundant_experts)
    variant = [entry.to, parallelism.flags.replace(" ", "").replace("--", " ").strip(), entry.dtype, entry.quantize]
    return Case(
        name=entry.name or " ".join(filter(None, [entry.converted or entry.source, *variant])),
        source=path_or_hub_id("source"),
        golden=existing("golden"),
        layout=entry.to or None,
        converted=existing("converted"),
        from_layout=entry.from_layout or entry.source_layout or None,
        recipe=existing("recipe"),
        base=path_or_hub_id("base"),
        config=path_or_hub_id("config") or path_or_hub_id("source_config"),
        revision=entry.revision or entry.source_revision or None,
        plugin=existing("plugin"),
        parallelism=parallelism,
        dtype=entry.dtype or None,
        dequantize=entry.dequantize,
        quantize=entry.quantize or None,
        weights_only=entry.weights_only,
        ray=entry.ray or None,
        max_kl=_ceiling(mapping, entry.max_kl),
        allow=(entry.allow,) if isinstance(entry.allow, str) else entry.allow,
    )


def _require_coherent(mapping: Located, entry: _ListedCase) -> None:
    if not (entry.source or (entry.converted and entry.golden)):
        raise InputError(f"{mapping.where}: give `source`, or `converted` with `golden`")
    for key in _CONVERSION_KEYS:
        if entry.converted and key in mapping:
            raise InputError(f"{mapping.at(key)}: `{key}` has no effect on a folder that is already `converted`")
    for key in ("base", *_OF_THE_SOURCE):
        if key in mapping and not entry.source:
            raise InputError(f"{mapping.at(key)}: `{key}` describes a source, and there is none. Add `source`.")
    for key, other in _OF_THE_SOURCE.items():
        if key in mapping and other in mapping:
            raise InputError(f"{mapping.at(key)}: `{key}` and `{other}` mean the same. Keep one.")
    if entry.ray and entry.converted and not entry.weights_only:
        raise InputError(f"{mapping.at('ray')}: a forward pass runs on one machine. Add `weights_only: true`.")
    if entry.weights_only and "max_kl" in mapping:
        raise InputError(f"{mapping.at('max_kl')}: a KL takes a forward pass. Leave out `weights_only` or `max_kl`.")


def _is_hub_id(text: str, folder: Path) -> bool:
    looks_so = text.count("/") == 1 and text[0].isalnum() and not text.endswith(".json")
    return looks_so and not _beside(folder, text.partition("/")[0]).exists()


def _ceiling(mapping: Located, given: float | str) -> float | None:
    """YAML reads `1e-3` as text."""
    if given == "":
        return None
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given)
    raise InputError(f"{mapping.at('max_kl')}: `max_kl` must be a number of nats, such as 0.05; found {given!r:.40}")


def _beside(folder: Path, text: str) -> Path:
    return folder / os.path.expanduser(text)
