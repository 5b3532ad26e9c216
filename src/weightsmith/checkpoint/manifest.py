"""`weightsmith.json`: what a converted folder is, and where each tensor came from."""

import codecs
from pathlib import Path

import msgspec
from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.limits import MAX_MANIFEST_BYTES, MAX_TENSORS, check_limit
from weightsmith.checkpoint.local_paths import conceal, reveal, shortened
from weightsmith.checkpoint.ranks import SINGLE, Parallelism
from weightsmith.support.errors import InputError
from weightsmith.support.versions import require_readable, version_of

MANIFEST_NAME = "weightsmith.json"
MANIFEST_FORMAT = 3
_PATHS = ("location", "config", "base")


class SourceRecord(msgspec.Struct, frozen=True):
    location: str
    """An absolute path or a hub id."""
    layout: str
    revision: str | None = None
    config: str | None = None
    """The file given as `--config`."""
    base: str | msgspec.UnsetType = msgspec.UNSET
    """Of an adapter, given as `location` is."""
    base_revision: str | msgspec.UnsetType = msgspec.UNSET
    local: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    """Only in the file: the keys of the fields that are concealed paths. Formats 1 and 2 had them in full."""

    def concealed(self) -> "SourceRecord":
        paths = {field: Path(value) for field in _PATHS if (value := getattr(self, field))}
        found = {field: conceal(path) for field, path in paths.items() if path.is_absolute()}
        keys = {field: key for field, (_, key) in found.items()}
        return replace(self, **{field: shown for field, (shown, _) in found.items()}, local=keys or msgspec.UNSET)

    def revealed(self, holder: Path) -> "SourceRecord":
        keys = {field: key for field, key in (self.local or {}).items() if field in _PATHS and getattr(self, field)}
        paths = {field: reveal(getattr(self, field), key, holder) for field, key in keys.items()}
        return replace(self, **paths, local=msgspec.UNSET)


class RecipeRecord(msgspec.Struct, frozen=True):
    name: str
    digest: str
    reversed: bool = False


class TensorRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    digests: list[str]
    """XXH3-128 of the tensor's bytes in hex, for each rank that holds it."""
    rule: str
    """The recipe's file and line."""
    origin: list[str]
    """Source slices and operations, in words."""
    stage: int | None = None
    """The one pipeline stage that holds it; None for all."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    written_by: str
    layout: str
    ranks: int
    parallelism: Parallelism = SINGLE
    source: SourceRecord
    recipe: RecipeRecord | None
    """The one that wrote this layout, of which `forms` and `source_dtypes` tell. None for a plain export."""
    earlier_recipes: list[RecipeRecord] = []
    """Those that took the source to `hf` first."""
    dtype: str | None
    """What `--dtype` asked for."""
    dequantized: str | None
    """The dtype that dequantised weights were rounded to."""
    forms: dict[str, list[str]]
    """The alternative forms found in the source, by the first tensor that each writes."""
    source_dtypes: dict[str, str]
    """The dtypes of the source tensors that the recipe changed; `--dtype` is not undone."""
    dropped: dict[str, list[str]]
    """Source tensors left out, by reason."""
    files: dict[str, str]
    """XXH3-128 of the config and each side file."""
    tensors: dict[str, TensorRecord]
    headers: list[str] | msgspec.UnsetType = msgspec.UNSET
    """Beside a GGUF file: XXH3-128 of each part's header."""

    @property
    def recipe_input(self) -> str:
        """The layout that `recipe` started from."""
        return HF if self.earlier_recipes else self.source.layout

    @property
    def dropped_names(self) -> set[str]:
        return {name for names in self.dropped.values() for name in names}

    def encode(self) -> bytes:
        """One's own recipe is named without its folders."""
        last, *earlier = (r and replace(r, name=shortened(r.name)) for r in (self.recipe, *self.earlier_recipes))
        rules = {rule: shortened(rule) for rule in {record.rule for record in self.tensors.values()}}
        tensors = {name: replace(record, rule=rules[record.rule]) for name, record in self.tensors.items()}
        shown = replace(self, recipe=last, earlier_recipes=earlier, tensors=tensors)
        return msgspec.json.format(msgspec.json.encode(shown), indent=1) + b"\n"


def manifest_beside(file_name: str) -> str:
    return f"{file_name}.{MANIFEST_NAME}"


def read_manifest(folder: Path, name: str = MANIFEST_NAME) -> Manifest | None:
    path = folder / name
    if not path.is_file():
        return None
    check_limit(path, "bytes", path.stat().st_size, MAX_MANIFEST_BYTES)
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        check_limit(path, "tensors", text.count(b'"digests"'), MAX_TENSORS)
        require_readable(path, "manifest", version_of(text), MANIFEST_FORMAT)
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _damaged(path, error) from None
    if manifest.format == 1:  # It knew tensor parallelism alone.
        manifest = replace(manifest, parallelism=Parallelism(tp=manifest.ranks))
    try:
        manifest.parallelism.checked()
        if unknown := set(manifest.source_dtypes.values()) - ENCODINGS.keys():
            raise InputError(f"unknown dtype {min(unknown)!r:.40} in source_dtypes")
    except InputError as error:
        raise _damaged(path, error) from None
    return replace(manifest, source=manifest.source.revealed(folder))


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: damaged manifest ({error}). Convert again, or remove it and name the layout yourself.")
