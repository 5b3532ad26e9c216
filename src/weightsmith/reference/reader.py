"""The one way in which weights reach the equations: float32 rows, any of which can be overridden."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.storage import Storage, torch_dtype
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Weight

ROW_BLOCK = 128
"""Slices start at multiples of this."""
_SLICE_ELEMENTS = {"cpu": 1 << 21, "cuda": 1 << 25}
_KEPT_ELEMENTS = 1 << 26

Rows = Callable[[int, int, int], Tensor]
"""(expert, start, stop) -> those rows of a weight, as [rows, columns]."""
Watcher = Callable[[Weight, int, int, Tensor], None]
"""Is shown (weight, expert, start, rows) for each slice that is streamed."""


@dataclass(frozen=True)
class Rounding:
    """Reads a source as a conversion with a cast would have left it."""

    dtype: str | None
    dequantized: str | None
    target: Mapping[str, Stored]
    """How the converted folder holds each weight, since that is the form that gets rounded."""
    spared: Collection[str] = ()
    """The weights that the converted folder keeps wider than the cast, beyond those that its layout does."""
    unpacked: Collection[str] = ()
    """The weights that are read as plain ones, and are stored quantised."""
    divides_late: bool = False
    """Whether NVFP4 was decoded as release 0.1.0 did, whose last bit may be rounded the other way."""

    def spares(self, weight: Weight) -> bool:
        target = self.target.get(weight.name)
        return bool(weight.component or weight.name in self.spared or (target and target.float32))

    def constant(self, name: str, values: Tensor) -> Tensor:
        """For a saved buffer that is no weight."""
        if self.dtype is None or name in self.spared or not values.is_floating_point():
            return values
        return values.to(torch_dtype(self.dtype))

    def decode(self, source: Stored, weight: Weight, values: Tensor) -> Tensor:
        target = self.target.get(weight.name, source)
        if self.dequantized and weight.name in self.unpacked:
            values = values.to(torch_dtype(self.dequantized)).float()
        if self.dtype is None or self.spares(weight):
            return source.decode(values)
        if source.arithmetic != target.arithmetic:
            values = target.encode(source.decode(values))
        return target.decode(values.to(torch_dtype(self.dtype)).float())


@dataclass
class _Scratch:
    buffer: Tensor
    kept: dict[tuple[str, int, int, int], Tensor] | None = None
    room: int = _KEPT_ELEMENTS


@dataclass(frozen=True)
class Reader:
    storage: Storage
    stored: Mapping[str, Stored]
    quantized: Mapping[str, Quantized]
    rounding: Rounding | None = None
    overrides: Mapping[str, Rows] = field(default_factory=dict)
    watcher: Watcher | None = None
    _scratch: _Scratch = field(default_factory=lambda: _Scratch(torch.empty(0)))

    @property
    def device(self) -> torch.device:
        return self.storage.device

    def patched(self, overrides: Mapping[str, Rows]) -> "Reader":
        return replace(self, overrides={**self.overrides, **overrides}, watcher=None)

    def keeping(self) -> "Reader":
        """A reader that keeps a bounded amount of what it reads, for running one step many times."""
        return replace(self, watcher=None, _scratch=_Scratch(torch.empty(0), {}))

    def slices(self, weight: Weight, expert: int = 0) -> Iterator[tuple[int, Tensor]]:
        """(first row, rows) over the whole weight. The rows are valid until the next slice of any weight."""
        height = max(1, _SLICE_ELEMENTS[self.device.type] // weight.columns // ROW_BLOCK) * ROW_BLOCK
        for start in range(0, weight.rows, height):
            rows = self.rows(weight, expert, start, min(start + height, weight.rows), reuse=True)
            if self.watcher:
                self.watcher(weight, expert, start, rows)
            yield start, rows

    def rows(self, weight: Weight, expert: int, start: int, stop: int, *, reuse: bool = False) -> Tensor:
        """[stop - start, columns]. Callers must not write into the result."""
        if override := self.overrides.get(weight.name):
            return override(expert, start, stop)
        if quantized := self.quantized.get(weight.name):
            return self._dequantize(quantized, expert, start, stop)
        scratch, key = self._scratch, (weight.name, expert, start, stop)
        if scratch.kept is not None and key in scratch.kept:
            return scratch.kept[key]
        size = (stop - start) * weight.columns
        keep = scratch.kept is not None and size <= scratch.room
        out = self._reused(size) if reuse and not keep else torch.empty(size, device=self.device)
        stored, out = self.stored[weight.name], out.view(-1, weight.columns)
        self.storage.fill(out, stored, weight, expert, start)
        values = self.rounding.decode(stored, weight, out) if self.rounding else stored.decode(out)
        if keep and scratch.kept is not None:
            scratch.kept[key], scratch.room = values, scratch.room - size
        return values

    def _reused(self, size: int) -> Tensor:
        if len(self._scratch.buffer) < size:
            self._scratch.buffer = torch.empty(size, device=self.device)
        return self._scratch.buffer[:size]

    def _dequantize(self, quantized: Quantized, expert: int, start: int, stop: int) -> Tensor:
        scales = self.rows(quantized.scale, expert, *quantized.scale_rows(start, stop))
        divisor = self.rows(quantized.divisor, expert, 0, 1) if quantized.divisor else None
        late = bool(self.rounding and self.rounding.divides_late)
        values = quantized.multiply(self.rows(quantized.codes, expert, start, stop), scales, divisor, start, late)
        if self.rounding and self.rounding.dequantized:
            return values.to(torch_dtype(self.rounding.dequantized)).float()
        return values
