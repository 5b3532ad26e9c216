"""A family: its equations, and the layouts that it can be read in."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from weightsmith.reference.binding import Binding, Layout
from weightsmith.reference.model import Model
from weightsmith.reference.programs.program import Program
from weightsmith.reference.programs.steps import programs_of
from weightsmith.reference.settings import Settings
from weightsmith.support.errors import InputError

BUNDLED = "bundled reference"


@dataclass(frozen=True)
class Family:
    build: Callable[[Settings], Model]
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    """A bundled family gives only what is particular to it in `hf`; the registry adds the rest."""
    transformers: bool = False
    """Whether transformers has this family, so that it can record the golden."""
    origin: str = BUNDLED
    programs: Callable[[Binding], Sequence[Program]] = lambda binding: programs_of(binding.model)
    streamed: bool = False
    """Whether the equations are transformers' own, or the checkpoint's."""


@contextmanager
def blaming_plugins(family: Family) -> Iterator[None]:
    """A mistake in a user's code is bad input, and is reported with its line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if family.origin == BUNDLED:
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.rpartition("/")[2] in family.origin.split()]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise InputError(f"{family.origin}: failed{where}: {type(error).__name__}: {error}") from error
