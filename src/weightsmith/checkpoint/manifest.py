"""`weightsmith.json`: what a converted folder is, and where each tensor came from."""

from pathlib import Path

import msgspec

from weightsmith.support.errors import InputError

MANIFEST_NAME = "weightsmith.json"
MANIFEST_FORMAT = 1


class SourceRecord(msgspec.Struct, frozen=True):
    location: str
    """An absolute path or a hub id."""
    layout: str
    revision: str | None = None
    config: str | None = None
    """The file given as `--config`."""


class RecipeRecord(msgspec.Struct, frozen=True):
    name: str
    digest: str
    reversed: bool = False


class TensorRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    digests: list[str]
    """XXH3-128 of the tensor's bytes in hex, one per rank."""
    rule: str
    """The recipe's file and line."""
    origin: list[str]
    """Source slices and operations, in words."""


class Manifest(msgspec.Struct, frozen=True):
    format: int
    written_by: str
    layout: str
    ranks: int
    source: SourceRecord
    recipe: RecipeRecord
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

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class _Versioned(msgspec.Struct):
    format: int


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST_NAME
    if not path.is_file():
        return None
    try:
        text = path.read_text("utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format
        if version != MANIFEST_FORMAT:
            raise InputError(
                f"{path}: manifest format {version}, but this version reads {MANIFEST_FORMAT}. Upgrade weightsmith."
            )
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"{path}: damaged manifest ({error}). Convert again, or remove it and name the layout yourself."
        ) from None
