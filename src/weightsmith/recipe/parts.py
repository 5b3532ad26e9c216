"""The grammar of families and layouts, and reading them with whatever they extend."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, field

from weightsmith.checkpoint.layout_names import HF
from weightsmith.recipe.document import Located, validate
from weightsmith.recipe.files import FAMILIES, LAYOUTS, read_file
from weightsmith.recipe.limits import MAX_INCLUDE_DEPTH
from weightsmith.recipe.schema import Condition, PlaceSpec, QuantizedSpec, Strict, Text, Value
from weightsmith.support.errors import InputError

LAYOUT_FILE = "layout.yaml"
FileName = Annotated[str, Meta(pattern=r"^[^\x00]{1,255}$")]
BlockName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]{1,60}(\.[A-Za-z0-9_]{1,60})?$")]
Renames = dict[Text, str]


class BlockUse(Strict, frozen=True, kw_only=True):
    """One block of a family. `under` is its published name, and `rules` are the blocks inside it.

    `published` and `held` rename what is inside, as those of a family and of an override do for the whole model.
    """

    block: BlockName
    each: dict[str, str | list[int | str]] = {}
    let: dict[str, Value] = {}
    when: Condition = True
    under: str = ""
    published: Renames = {}
    held: Renames = {}
    rules: list[Any] = []


class Omission(Strict, frozen=True, kw_only=True):
    """Why the engine leaves a block of this family out, always or `when` a condition holds."""

    why: Text
    when: Condition = True


class FileSpec(Strict, frozen=True, kw_only=True):
    """What every file of a family or a layout may hold."""

    format: Literal[2]
    defaults: dict[str, Value] = {}
    let: dict[str, Value] = {}
    reverse_config: dict[str, Value] = {}
    config_from_file: dict[str, Value] = {}
    rules: list[Any] = []


class OverrideSpec(FileSpec, frozen=True, kw_only=True):
    """A layout's exceptions for one family. `held` gives the engine's names, and `omit` the blocks that it lacks."""

    held: Renames = {}
    omit: dict[BlockName, Omission] = {}


class PartSpec(FileSpec, frozen=True, kw_only=True):
    """What several families share. `published` gives their own names for usual ones, and `spellings` further ones."""

    extends: FileName | list[FileName] = []
    published: Renames = {}
    spellings: dict[Text, Renames] = {}


class FamilySpec(PartSpec, frozen=True, kw_only=True):
    """A model's config defaults, sizes, blocks and published names."""

    architectures: Annotated[list[Text], Meta(min_length=1)]


class BlockSpec(FileSpec, frozen=True, kw_only=True):
    """How a layout holds one kind of block: under `name`, if not the published one. `omit` says why it does not.

    `switches` are names that a family may set. Unlike `defaults`, no config key can. `quantized` adds to the
    layout's, for the families that have this block.
    """

    switches: dict[str, Value] = {}
    name: str | None = None
    omit: str = ""
    place: PlaceSpec | None = None
    quantized: QuantizedSpec = QuantizedSpec()


class LayoutSpec(FileSpec, frozen=True, kw_only=True):
    """What holds for a whole layout. With `to: hf`, its blocks are written from the layout towards hf."""

    extends: FileName = ""
    to: Literal["hf"] | None = None
    follows_published_names: bool = False
    only: list[Text] = []
    needs: list[Text] = []
    checked: dict[str, str] = {}
    pipelined: list[Text] = []
    files: str = "indexed"
    serve: str = ""
    serve_options: dict[str, Condition] = {}
    quantize: str = ""
    families_by_file: dict[Text, Condition] = {}
    partial: bool = False
    tensor_parallel: Condition = False
    quantized: QuantizedSpec = QuantizedSpec()


class PairSpec(Strict, frozen=True, kw_only=True):
    """A recipe that is one family in one layout, each bundled or one's own."""

    format: Literal[2]
    family: FileName
    layout: FileName
    replaces: str = ""


Spec = TypeVar("Spec", bound=FileSpec)


class FamilyFiles(Struct, frozen=True):
    paths: tuple[Path, ...]
    """What it extends comes first, and its own file last."""
    documents: tuple[Located, ...]
    names: tuple[str, ...]
    """What layouts call it and those that it extends. A user's file for a bundled architecture takes that family's."""

    @property
    def name(self) -> str:
        return self.names[-1]

    @property
    def architectures(self) -> list[str]:
        return list(self.documents[-1]["architectures"])


class LayoutFiles(Struct, frozen=True):
    folders: tuple[Path, ...]
    """What it extends comes first, and its own folder last."""
    documents: tuple[Located, ...]
    _read: dict[str, tuple[Path, Located] | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.folders[-1].name

    @property
    def ends(self) -> tuple[str, str]:
        """The layouts that its blocks go from and to."""
        return (self.name, HF) if any(document.get("to") for document in self.documents) else (HF, self.name)

    def inherited(self, key: str) -> Located | None:
        """The nearest layout that sets `key`."""
        return next((document for document in reversed(self.documents) if key in document), None)

    def block(self, name: str) -> tuple[Path, Located] | None:
        """`norm.final` falls back on `norm`."""
        kind = name.partition(".")[0]
        return self._find(f"{name}.yaml") or self._find(f"{kind}.yaml")

    def overrides(self, family: FamilyFiles) -> Iterator[tuple[Path, Located]]:
        """Those of a layout that it extends hold too."""
        paths = (folder / f"overrides/{name}.yaml" for name in family.names for folder in self.folders)
        return ((path, _checked(path, OverrideSpec)) for path in paths if path.is_file())

    def _find(self, file: str) -> tuple[Path, Located] | None:
        if file not in self._read:
            path = next((folder / file for folder in reversed(self.folders) if (folder / file).is_file()), None)
            self._read[file] = (path, _checked(path, BlockSpec)) if path else None
        return self._read[file]


def read_family(path: Path) -> FamilyFiles:
    found: dict[Path, Located] = {}
    _read_with_bases(_checked(path, FamilySpec), (path,), found)
    names = [name for path, document in found.items() for name in _names_of(path, document)]
    return FamilyFiles(tuple(found), tuple(found.values()), tuple(reversed(dict.fromkeys(reversed(names)))))


def _read_with_bases(document: Located, trail: tuple[Path, ...], found: dict[Path, Located]) -> None:
    """Adds the last file of `trail` after those that it extends. One that is extended twice counts once."""
    _check_depth(trail, document)
    bases = document.get("extends", [])
    for base in [bases] if isinstance(bases, str) else bases:
        path = find_family(base, trail[-1].parent, document.at("extends"))
        if path not in found:
            inner = read_file(path)
            validate(inner, FamilySpec if "architectures" in inner else PartSpec)
            _read_with_bases(inner, (*trail, path), found)
    found[trail[-1]] = document


def bundled_family_of(architecture: str) -> FamilyFiles | None:
    """Searching a file is much quicker than parsing it, and every conversion waits for this."""
    likeliest_first = sorted(family_paths(), key=lambda path: not architecture.lower().startswith(path.stem))
    mentioning = (path for path in likeliest_first if architecture in path.read_text("utf-8"))
    return next((family for family in map(read_family, mentioning) if architecture in family.architectures), None)


def _names_of(path: Path, document: Located) -> tuple[str, ...]:
    """An engine picks its code by the architecture, so its exceptions follow that, whatever a copy is called."""
    twins = () if path.parent == FAMILIES else map(bundled_family_of, document.get("architectures", ()))
    return next((twin.names for twin in twins if twin), (path.stem,))


def read_layout(folder: Path) -> LayoutFiles:
    folders, documents = [folder], [_checked(folder / LAYOUT_FILE, LayoutSpec)]
    while base := documents[0].get("extends"):
        folders.insert(0, find_layout(base, folders[0].parent, documents[0].at("extends")))
        _check_depth(folders, documents[0])
        documents.insert(0, _checked(folders[0] / LAYOUT_FILE, LayoutSpec))
    if folder.name == HF:
        raise InputError(f"{folder}: {HF} is the published layout, so a layout's folder needs another name")
    if turned := next((later for later in documents[1:] if later.get("to") and not documents[0].get("to")), None):
        raise InputError(f"{turned.at('to')}: it extends a layout whose blocks start from {HF}; remove `to`")
    return LayoutFiles(tuple(folders), tuple(documents))


def find_family(name: str, beside: Path, where: str) -> Path:
    """A bundled family by its name, or a file by its path from `beside`."""
    path = beside / name if name.endswith((".yaml", ".yml")) else FAMILIES / f"{name}.yaml"
    if not path.is_file():
        raise InputError(
            f"{where}: found no family {name}. Give the path of a .yaml file, or a name from `weightsmith recipe list`."
        )
    return path


def find_layout(name: str, beside: Path, where: str) -> Path:
    """A bundled layout by its name, or a folder by its path from `beside`."""
    folder = (beside / name).resolve() if "/" in name else LAYOUTS / name
    if not (folder / LAYOUT_FILE).is_file():
        known = ", ".join(folder.name for folder in layout_folders())
        raise InputError(f"{where}: found no layout {name}. Give a folder with a {LAYOUT_FILE}, as ./NAME, or {known}.")
    return folder


def family_paths() -> list[Path]:
    return sorted(FAMILIES.glob("*.yaml"))


def layout_folders() -> list[Path]:
    return sorted(path.parent for path in LAYOUTS.glob(f"*/{LAYOUT_FILE}"))


def _checked(path: Path, kind: type[Spec]) -> Located:
    document = read_file(path)
    validate(document, kind)
    return document


def _check_depth(chain: Sequence[Path], document: Located) -> None:
    if len(chain) > MAX_INCLUDE_DEPTH:
        raise InputError(f"{document.at('extends')}: `extends` goes round, or past the limit of {MAX_INCLUDE_DEPTH}")
