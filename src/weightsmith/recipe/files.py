"""Where the bundled recipe files lie, and reading any file of the recipe language."""

from functools import cache
from pathlib import Path

from weightsmith.recipe.document import Located, read_document
from weightsmith.support.versions import require_readable

RECIPE_FORMAT = 2

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the recipes inside the package; a checkout holds them at its root.
BUNDLED = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parents[1] / "recipes"
FAMILIES, LAYOUTS, RELEASED = BUNDLED / "families", BUNDLED / "layouts", BUNDLED / "released"


def label_of(path: Path) -> str:
    """`recipes/...` for a bundled file, else the path as given."""
    full = path if path.is_relative_to(BUNDLED) and ".." not in path.parts else path.resolve()
    return f"recipes/{full.relative_to(BUNDLED).as_posix()}" if full.is_relative_to(BUNDLED) else str(path)


def read_file(path: Path) -> Located:
    """Callers share a bundled file's document, and must not change it."""
    if path.is_relative_to(BUNDLED) and ".." not in path.parts and path.is_file():
        return _read_bundled(path, path.stat().st_mtime_ns)
    return _read(path)


@cache
def _read_bundled(path: Path, modified: int) -> Located:
    return _read(path)


def _read(path: Path) -> Located:
    document = read_document(path, label_of(path))
    require_readable(document.at("format"), "recipe", document.get("format"), RECIPE_FORMAT)
    return document
