"""Turns the mapping of a quantised weight into mappings of its codes and scales, which then move like any other."""

from collections.abc import Callable, Sequence
from collections.abc import Mapping as Table
from dataclasses import dataclass, field

from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import FLOATS, parse_dtype
from weightsmith.checkpoint.quantization import Quantization
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.mapping import Filled, Mapping, Part
from weightsmith.plan.nodes import Node
from weightsmith.plan.ops import Cast, Op, Rearrange, Repeat
from weightsmith.plan.rearrange import Pattern
from weightsmith.plan.sharding import Shard, ShardPart
from weightsmith.recipe.schema import QuantizedSpec

NVFP4_GROUP = 16
_WHOLE = 0  # As a block size: the whole axis shares one scale.
_WAY_OUT = "That would need requantising; use --dequantize to write plain weights."


def sibling(name: str, suffix: str) -> str:
    """`q_proj.weight` and `weight_scale` give `q_proj.weight_scale`."""
    return name.removesuffix("weight") + suffix


def kind_of(name: str, tensors: Table[str, Node], quantization: Quantization) -> str:
    """`nvfp4`, `fp8` or `plain`, by the tensors present."""
    if quantization.nvfp4 and sibling(name, "weight_packed") in tensors:
        return "nvfp4"
    coded = name in tensors and tensors[name].dtype == "F8_E4M3"
    return "fp8" if quantization.fp8 and (coded or sibling(name, quantization.fp8.scale) in tensors) else "plain"


@dataclass
class QuantizedMappings:
    """Collects the result. `tensors` are the plan's inputs: the targets, if it runs `backwards`."""

    quantization: Quantization
    spec: QuantizedSpec
    tensors: Table[str, Node]
    backwards: bool
    recorded_forms: Callable[[str], Sequence[str]]
    mappings: list[Mapping] = field(default_factory=list)
    fills: list[Filled] = field(default_factory=list)
    forms: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    found_any: bool = False

    def add(self, mapping: Mapping) -> None:
        """Raises ValueError where codes cannot move as the rule says."""
        names = [name for part in (mapping.targets if self.backwards else mapping.sources) for name in part.names]
        named = all(part.names[0].endswith("weight") for part in (*mapping.sources, *mapping.targets))
        kinds = {kind_of(name, self.tensors, self.quantization): name for name in names if named}
        if not kinds.keys() - {"plain"} or len(mapping.sources[0].shape) < 2:
            self.mappings.append(mapping)
            return
        self.found_any = True
        if len(kinds) > 1 and (kinds["plain"] if "plain" in kinds else names[0]) not in self.tensors:
            kinds.pop("plain", None)  # Not plain, but absent: it gets reported as missing.
        if len(kinds) > 1:
            raise ValueError(f"{' and '.join(f'{name} is {kind}' for kind, name in kinds.items())}. {_WAY_OUT}")
        if mapping.ops or mapping.split is not None or mapping.unstacked or any(p.ops for p in mapping.sources):
            raise ValueError(f"it is quantised, and the rule does more than join and stack it. {_WAY_OUT}")
        if len(mapping.sources) > 1 and mapping.concat != len(mapping.targets[0].shape) - 2:
            raise ValueError(f"it is quantised, and is joined on another axis than its outputs. {_WAY_OUT}")
        if "nvfp4" in kinds:
            self._nvfp4(mapping)
        else:
            self._fp8(mapping)

    def _fp8(self, mapping: Mapping) -> None:
        scheme = self.quantization.fp8
        assert scheme is not None
        widen = (Cast(parse_dtype(self.spec.scale_dtype)),) if self.spec.scale_dtype else ()
        self.mappings.append(replace(mapping, quantized=("F8_E4M3",)))
        if scheme.strategy == "tensor":
            self.mappings.append(self._scalars(mapping, scheme.scale, widen))
            if len(mapping.sources) > 1:
                self.warnings.append(
                    "fused FP8 parts keep one scale each; an engine whose kernel takes a single scale "
                    "requantises them after loading, as it does with the source"
                )
        else:
            block = scheme.block if scheme.strategy == "block" else (1, _WHOLE)
            self.mappings.append(replace(_gridded(mapping, scheme.scale, block, FLOATS), ops=widen))
        self.mappings.append(replace(self._scalars(mapping, "input_scale", widen), optional=True))

    def _nvfp4(self, mapping: Mapping) -> None:
        if mapping.sources[0].shape[-1] % NVFP4_GROUP:
            raise ValueError(f"NVFP4 needs a multiple of {NVFP4_GROUP} inputs, found {list(mapping.sources[0].shape)}")
        self.mappings.append(_gridded(mapping, "weight_packed", (1, 2), ("U8",)))
        self.mappings.append(_gridded(mapping, "weight_scale", (1, NVFP4_GROUP), ("F8_E4M3",)))
        agree = f"the global scales of fused parts must be equal, as the kernel takes one. {_WAY_OUT}"
        self.mappings.append(replace(self._scalars(mapping, "weight_global_scale", ()), agree=agree))
        inputs = self._scalars(mapping, "input_global_scale", ())
        if self.quantization.nvfp4_inputs:
            self.mappings.append(inputs)
        elif len(mapping.targets[0].shape) == 3 and self.spec.expert_input_scale is not None:
            target = inputs.targets[0]
            self.fills.append(Filled(mapping.where, target.names[0], self.spec.expert_input_scale, target.shape, "F32"))

    def _scalars(self, mapping: Mapping, suffix: str, ops: tuple[Op, ...]) -> Mapping:
        """One number per module: [parts] for a dense layer; [experts, parts], or [experts] for one part."""
        target, shard = mapping.targets[0], mapping.shard
        experts = target.shape[:-2]
        sources = [self._scalar_source(part, mapping, suffix) for part in mapping.sources]
        parts = len(sources)
        if parts == 1 and shard and shard.axis == len(experts) and len(shard.parts) > 1:  # Fused already.
            parts = len(shard.parts)
            ops = (*ops, Repeat(Pattern.parse("e 1 -> e p" if experts else "1 -> p"), {"p": parts}))
        if experts and parts == 1:
            ops = (*ops, Rearrange(Pattern.parse("e 1 -> e"), {}))
        shape = experts if experts and parts == 1 else (*experts, parts)
        targets = tuple(Part((sibling(part.names[0], suffix),), shape) for part in mapping.targets)
        return Mapping(mapping.where, tuple(sources), targets, mapping.stacked, len(experts), ops, quantized=FLOATS)

    def _scalar_source(self, part: Part, mapping: Mapping, suffix: str) -> Part:
        """Brings a stored [], [1] or [experts] to [1], or to [experts, 1] where the experts are packed."""
        names = tuple(sibling(name, suffix) for name in part.names)
        packed = part.shape[:-2]
        shapes: dict[str, Shape] = {"each": packed or (1,), "one": (1,), "scalar": ()}
        key = sibling(mapping.targets[0].names[0], suffix)
        if self.backwards:
            form = next((form for form in shapes if form in self.recorded_forms(key)), "each")
        else:
            stored = self.tensors[names[0]].shape if names[0] in self.tensors else None
            form = next((form for form, shape in shapes.items() if shape == stored), "each")
            if stored is not None:
                self.forms.append((key, form))
        left = {"each": "e" if packed else "1", "one": "1", "scalar": ""}[form]
        spread = Repeat(Pattern.parse(f"{left} -> {'e 1' if packed else '1'}"), {"e": packed[0]} if packed else {})
        return Part(names, shapes[form], (spread,) if packed or form == "scalar" else ())


def _gridded(mapping: Mapping, suffix: str, block: tuple[int, int], dtypes: tuple[str, ...]) -> Mapping:
    """The mapping of a tensor that has one element for each `block` of the weight."""
    # Experts' kernels want whole blocks in every part; a dense layer may end on a partial one.
    experts = len(mapping.targets[0].shape) > 2
    for part in mapping.sources if experts and len(mapping.sources) > 1 else mapping.sources[:-1]:
        if part.shape[-2] % block[0]:
            raise ValueError(
                f"{part.names[0]} has {part.shape[-2]} rows, which is not whole blocks of {block[0]}, "
                f"so one block would need two scales. {_WAY_OUT}"
            )

    def shrink(part: Part) -> Part:
        grid = (-(-size // step) if step else 1 for size, step in zip(part.shape[-2:], block, strict=True))
        return Part(tuple(sibling(name, suffix) for name in part.names), (*part.shape[:-2], *grid))

    shard = mapping.shard
    if shard and (axis := shard.axis - len(mapping.targets[0].shape)) >= -2:
        step = block[axis]
        shard = Shard(shard.axis, _in_blocks(shard.parts, step)) if step else None
    sources, targets = tuple(map(shrink, mapping.sources)), tuple(map(shrink, mapping.targets))
    return replace(mapping, sources=sources, targets=targets, shard=shard, quantized=dtypes)


def _in_blocks(parts: Sequence[ShardPart], step: int) -> tuple[ShardPart, ...]:
    """Each rank's piece must be whole blocks, which narrows the rank counts that fit."""
    if any(part.size % step for part in parts[:-1]):
        return (ShardPart(-(-sum(part.size for part in parts) // step), 1),)
    shrunk = []
    for part in parts:
        blocks = -(-part.size // step)
        if part.replicate and (part.units == 1 or part.size // part.units % step == 0):
            shrunk.append(ShardPart(blocks, part.units, replicate=True))
        else:
            shrunk.append(ShardPart(blocks, 1 if part.size % step else blocks))
    return tuple(shrunk)
