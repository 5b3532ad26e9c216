"""The families that can be run: those bundled, those of installed plugins, and those of a plugin file."""

import importlib
import pkgutil
import runpy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference import families, layouts
from weightsmith.reference.anatomy.pieces import Anatomy
from weightsmith.reference.binding import Binding, Layout
from weightsmith.reference.by_role import BundledLayout
from weightsmith.reference.family import BUNDLED, Family
from weightsmith.reference.model import Model
from weightsmith.reference.settings import Settings
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

ENTRY_POINTS = "weightsmith.plugins"


class Registry:
    """A plugin has a function `register(registry)`. Later entries replace earlier ones."""

    def __init__(self, plugin: str | Path | None = None) -> None:
        bundled: dict[str, BundledLayout] = _gathered(layouts, "LAYOUTS")
        self.families: dict[str, Family] = {
            architecture: _in_layouts(architecture, family, bundled)
            for architecture, family in _gathered(families, "FAMILIES").items()
        }
        self.anatomies: dict[str, Anatomy] = _gathered(families, "ANATOMIES")
        """Of the models that transformers runs, those that the bundled layouts can hold."""
        self._bundled = {name: each for name, each in bundled.items() if name != HF}
        self.bindings: dict[str, dict[str, Layout]] = {}
        """Plugins' layouts for the models that transformers runs, by architecture."""
        self.binders: dict[str, str] = {}
        """Those plugins, by architecture."""
        self._origin = BUNDLED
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
        own = {name: _watched(layout, self._origin, strict=False) for name, layout in layouts.items()}
        self.families[architecture] = Family(build, own, transformers, self._origin)

    def add_layout(self, architecture: str, name: str, layout: Layout) -> None:
        if architecture not in self.families:
            self.bindings.setdefault(architecture, {})[name] = _watched(layout, self._origin, strict=True)
            self.binders[architecture] = self._origin
            return
        family = self.families[architecture]
        origin = family.origin if family.origin == self._origin else f"{family.origin} with {self._origin}"
        own = _watched(layout, self._origin, strict=False)
        self.families[architecture] = replace(family, layouts={**family.layouts, name: own}, origin=origin)

    def has_layout(self, architecture: str, name: str) -> bool:
        """Whether there is a binding for it. Every model has one for `hf`."""
        family = self.families.get(architecture)
        return name in (HF, *(family.layouts if family else ()), *self.streamed_layouts(architecture))

    def streamed_layouts(self, architecture: str) -> dict[str, Layout]:
        """Those besides `hf` in which transformers' code can be run."""
        bundled = _serving(architecture, self._bundled) if architecture in self.anatomies else {}
        fallbacks = {name: each.otherwise for name, each in self._bundled.items() if each.otherwise}
        return {**fallbacks, **bundled, **self.bindings.get(architecture, {})}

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


def _watched(layout: Layout, origin: str, strict: bool) -> Layout:
    """A misspelt name binds nothing, and the folder would get the blame.

    Plugins for a family with equations have always been free to name weights that only some configs have.
    """

    def bind(binding: Binding) -> None:
        layout(binding)
        unmatched, binding.unmatched = listing(list(dict.fromkeys(binding.unmatched))), []
        if unmatched and strict:
            advice = "If only some configs have it, ask `if binding.prefixes(NAME)` first."
            raise InputError(f"{origin}: no weight's name ends with {unmatched}. {advice}", binding.described())
        if unmatched:
            binding.warnings.append(f"{origin} binds {unmatched}, and no weight's name ends so.")

    return bind


def _gathered(package: ModuleType, table: str) -> dict[str, Any]:
    """The entries of one table, from every module of a package: adding a file is all that it takes."""
    names = [found.name for found in pkgutil.iter_modules(package.__path__) if not found.name.startswith("_")]
    modules = (importlib.import_module(f"{package.__name__}.{name}") for name in names)
    return {name: entry for module in modules for name, entry in getattr(module, table, {}).items()}


def _serving(architecture: str, bundled: Mapping[str, BundledLayout]) -> dict[str, Layout]:
    return {name: each.bind for name, each in bundled.items() if not each.only or architecture in each.only}


def _in_layouts(architecture: str, family: Family, bundled: Mapping[str, BundledLayout]) -> Family:
    serving = _serving(architecture, bundled)
    particular = {name: partial(_in_turn, own, serving[name]) for name, own in family.layouts.items()}
    return replace(family, layouts={**serving, **particular})


def _in_turn(first: Layout, second: Layout, binding: Binding) -> None:
    first(binding)
    second(binding)
