"""Relates an adapter's names to its base's, and says which of the base's it should have covered."""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from weightsmith.checkpoint.adapters.adapter import Adapter, LoraSettings
from weightsmith.plan.merging.holdings import Nodes

NESTED = ".base_layer"
_TEXT_PART = ("model.", "model.language_model.")


class Rerooting(Struct, frozen=True):
    """The adapter may have been trained on a wrapper of the stored model, or on a part of it."""

    adapters: str
    bases: str
    modules: Collection[str]

    def module(self, name: str) -> str:
        changed = self.bases + name.removeprefix(self.adapters)
        return changed if changed in self.modules and name.startswith(self.adapters) else name

    def parameter(self, name: str) -> str:
        module, dot, own = name.rpartition(".")
        return self.module(module) + dot + own

    def back(self, name: str) -> str | None:
        """None for what lay outside the trained part."""
        return self.adapters + name.removeprefix(self.bases) if name.startswith(self.bases) else None


def owner(name: str) -> str:
    return name.rpartition(".")[0]


def modules_of(adapter: Adapter) -> list[str]:
    modules = [*(name.replace(NESTED, "") for name in adapter.factors), *adapter.token_rows]
    return list(dict.fromkeys([*modules, *map(owner, adapter.replacements)]))


def best_prefix(adapter: Adapter, parameters: Collection[str]) -> Rerooting:
    named, modules = modules_of(adapter), set(map(owner, parameters))

    def roots(names: Collection[str]) -> list[str]:
        return sorted({name.partition(".")[0] + "." for name in names})

    pairs = [("", ""), *((root, "") for root in roots(named)), *(("", root) for root in roots(modules)), _TEXT_PART]
    changes = [Rerooting(*pair, modules) for pair in pairs]
    fits = [sum(change.module(name) in modules for name in named) for change in changes]
    return changes[fits.index(max(fits))] if fits.count(max(fits)) == 1 else changes[0]


def ends_with(name: str, endings: Collection[str] | None) -> bool:
    return any(name == ending or name.endswith(f".{ending}") for ending in endings or ())


def left_out(settings: LoraSettings, values: Nodes, prefix: Rerooting, covered: Collection[str]) -> Iterator[str]:
    """The parameters that the settings say were trained, and that are not among `covered`."""
    for name, node in values.items():
        if name in covered or (own := prefix.back(name)) is None:
            continue
        module, is_weight = owner(own), own.endswith(".weight")
        if any(f".{each}." in f".{own}" for each in settings.modules_to_save or ()):
            trained = is_weight
        else:
            trained = is_weight and len(node.shape) > 1 and _is_target(settings, module)
            trained = ends_with(own, settings.target_parameters) or (trained and not _is_excluded(settings, module))
        if trained:
            yield own


def _is_excluded(settings: LoraSettings, module: str) -> bool:
    excluded = settings.exclude_modules
    return bool(re.fullmatch(excluded, module)) if isinstance(excluded, str) else ends_with(module, excluded)


def _is_target(settings: LoraSettings, module: str) -> bool:
    targets, layers = settings.target_modules or [], settings.layers_to_transform
    if isinstance(targets, str):
        return bool(re.fullmatch(targets, module))
    if module in targets or layers in (None, []) or not ends_with(module, targets):
        return ends_with(module, targets)
    lists = settings.layers_pattern or [r"\.[^.]*"]
    found = (
        re.search(rf"(?:{each})\.(?P<layer>\d+)\.", module) for each in ([lists] if isinstance(lists, str) else lists)
    )
    layer = next((int(match["layer"]) for match in found if match), None)
    return layer in (layers if isinstance(layers, list) else [layers])
