"""The families that can be run: those bundled, those of installed plugins, and those of a plugin file."""

import importlib
import pkgutil
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from weightsmith.reference import families
from weightsmith.reference.binding import Layout
from weightsmith.reference.model import Model
from weightsmith.reference.settings import Settings
from weightsmith.support.errors import InputError

ENTRY_POINTS = "weightsmith.plugins"
BUNDLED = "bundled reference"


@dataclass(frozen=True)
class Family:
    build: Callable[[Settings], Model]
    layouts: Mapping[str, Layout]
    transformers: bool = False
    """Whether transformers has this family, so that it can record the golden."""
    origin: str = BUNDLED


class Registry:
    """A family file or a plugin has a function `register(registry)`. Later entries replace earlier ones."""

    def __init__(self, plugin: str | Path | None = None) -> None:
        self.families: dict[str, Family] = {}
        self._origin = BUNDLED
        for module in pkgutil.iter_modules(families.__path__):
            importlib.import_module(f"{families.__name__}.{module.name}").register(self)
        for entry in entry_points(group=ENTRY_POINTS):
            self._run_plugin(entry.value, entry.load)
        if plugin is not None:
            if not Path(plugin).is_file():
                raise InputError(f"{plugin}: no such plugin file.")
            self._run_plugin(str(plugin), lambda: runpy.run_path(str(plugin)).get("register"))

    def add_family(
        self,
        architecture: str,
        build: Callable[[Settings], Model],
        layouts: Mapping[str, Layout],
        *,
        transformers: bool = False,
    ) -> None:
        self.families[architecture] = Family(build, layouts, transformers, self._origin)

    def add_layout(self, architecture: str, name: str, layout: Layout) -> None:
        if architecture not in self.families:
            raise InputError(f"{self._origin}: no family {architecture} to add {name} to. Use add_family.")
        family = self.families[architecture]
        origin = family.origin if family.origin == self._origin else f"{family.origin} with {self._origin}"
        self.families[architecture] = replace(family, layouts={**family.layouts, name: layout}, origin=origin)

    def _run_plugin(self, name: str, load: Callable[[], Any]) -> None:
        self._origin = f"plugin {Path(name).name}"
        try:
            loaded = load()
            register = getattr(loaded, "register", loaded)
            if not callable(register):
                raise InputError(f"{name}: a plugin must define a function register(registry).")
            register(self)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{name}: the plugin failed to load: {type(error).__name__}: {error}") from error
