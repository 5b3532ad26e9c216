"""Finds the layers of a live module, whose states a golden calls `hidden.{i}`."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_LISTS = (nn.ModuleList, nn.Sequential, nn.ModuleDict)
_ADVICE = 'Name the list, as in layers="blocks", or give the modules; layers=[] records the outputs alone.'


def layers_of(module: nn.Module, given: str | Iterable[nn.Module] | None) -> list[nn.Module]:
    """In the order in which they must run."""
    if given is None:
        given = _only_list(module)
    found: object = _at(module, given) if isinstance(given, str) else given
    members = found.values() if isinstance(found, nn.ModuleDict) else found
    layers: list[Any] = list(members) if isinstance(members, Iterable) else [None]
    own = {id(each) for each in module.modules()}
    if not all(id(layer) in own for layer in layers):
        raise InputError(f"layers: expected a list of this module's own submodules, found {type(found).__name__}.")
    return layers


def _at(module: nn.Module, path: str) -> nn.Module:
    try:
        return module.get_submodule(path)
    except AttributeError:
        lists = listing([repr(each) for each in _lists(module, "")]) or "none"
        raise InputError(f"layers: {type(module).__name__} has no {path!r}. Its lists of layers: {lists}.") from None


def _only_list(module: nn.Module) -> str:
    paths = list(_lists(module, ""))
    if len(paths) != 1:
        found = f"several lists of layers ({listing(paths)})" if paths else "no list of layers"
        raise InputError(f"{type(module).__name__} has {found}. {_ADVICE}")
    return paths[0]


def _lists(module: nn.Module, path: str) -> Iterator[str]:
    """The outermost ones. A layer is made of modules, unlike the members of a small MLP or of a row of heads."""
    children = dict(module.named_children())
    numbered = isinstance(module, _LISTS) and children and all(name.isdecimal() for name in children)
    if numbered and all(list(child.children()) for child in children.values()):
        yield path
        return
    for name, child in children.items():
        yield from _lists(child, f"{path}.{name}".lstrip("."))
