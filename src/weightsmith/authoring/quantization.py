"""What `inspect` says of a quantised folder."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import Packing, find_packing
from weightsmith.checkpoint.quantization import stated_method
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import FileStore, MemoryStore, StoredTensor
from weightsmith.support.errors import InputError
from weightsmith.support.folding import fold

_MOST_LINES = 12
_READ_FOR_SHAPES = (".weight_shape", ".bitsandbytes__nf4", ".bitsandbytes__fp4", ".weight_format")


@dataclass(frozen=True)
class QuantizedWeights:
    method: str
    stated_in: str | None = None
    schemes: dict[str, int] = field(default_factory=dict)
    """How many modules each has."""
    modules: int | None = None
    """This and the figures below are None where the modules could not be made out."""
    parameters: int | None = None
    """Of the plain model."""
    quantized_parameters: int | None = None
    bits_per_weight: float | None = None
    """Of the quantised modules, with their scales and zero points."""
    cache_scales: bool = False
    problems: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        schemes = "; ".join(f"{scheme} ({count:,} modules)" for scheme, count in self.schemes.items())
        parts = [self.method, schemes, "scales for the key-value cache" if self.cache_scales else ""]
        lines = [f"quantised     {'; '.join(filter(None, parts))}"]
        if self.bits_per_weight:
            lines.append(
                f"parameters    {self.parameters:,}, of which {self.quantized_parameters:,} are quantised, "
                f"at {self.bits_per_weight:.2f} bits each"
            )
        folded = fold(self.problems)
        lines += [f"problem       {text}" for text, _ in folded[:_MOST_LINES]]
        if len(folded) > _MOST_LINES:
            lines.append(f"problem       and {sum(count for _, count in folded[_MOST_LINES:])} more; --json lists all")
        return lines


def describe_quantization(checkpoint: Checkpoint) -> tuple[QuantizedWeights | None, Checkpoint]:
    """Also the checkpoint with its codes under their plain names, which show the layout.

    Nothing is refused, since `inspect` is how one looks into an odd folder.
    """
    method = stated_method(checkpoint.optional_config)
    if checkpoint.rank_files:  # Only a recipe can part their fused and cut modules.
        return QuantizedWeights(method) if method else None, checkpoint
    try:
        packing = find_packing(_with_few_requests(checkpoint) if checkpoint.revision else checkpoint)
    except InputError as error:
        return QuantizedWeights(method or "not known", problems=[str(error)]), checkpoint
    if packing is None:
        return None, checkpoint
    plain = {name: module.parts[Member.CODES] for name, module in packing.modules.items()}
    return _counted(packing, checkpoint), replace(checkpoint, ranks={ONLY_RANK: {**checkpoint.tensors, **plain}})


def _counted(packing: Packing, checkpoint: Checkpoint) -> QuantizedWeights:
    stated, modules, used = packing.statements[0], packing.modules.values(), packing.tensors
    problems = [f"{each.file}: {each.explanation}" for each in packing.misstatements]
    problems += [f"{flaw.tensor} {flaw.explanation}" for flaw in packing.flaws]
    if not modules and not packing.flaws:
        problems.append(f"{stated.file} states a scheme, but no module is stored in it")
    quantized = sum(math.prod(module.shape) for module in modules)
    plain = sum(math.prod(tensor.shape) for name, tensor in checkpoint.tensors.items() if name not in used)
    inputs = (Member.INPUT_SCALE, Member.INPUT_ZERO)
    nbytes = sum(tensor.nbytes for module in modules for part, tensor in module.parts.items() if part not in inputs)
    return QuantizedWeights(
        method=stated.method,
        stated_in=stated.file,
        schemes=dict(Counter(str(module.scheme) for module in modules).most_common()),
        modules=len(modules),
        parameters=None if packing.flaws else quantized + plain,
        quantized_parameters=quantized,
        bits_per_weight=8 * nbytes / quantized if quantized and not packing.flaws else None,
        cache_scales=bool(packing.cache_scales),
        problems=problems,
    )


def _with_few_requests(checkpoint: Checkpoint) -> Checkpoint:
    """On the hub each stored shape costs a request, so one stands for all modules that look alike in the headers."""
    looks: dict[str, list[object]] = {}
    for name, tensor in sorted(checkpoint.tensors.items()):
        module, _, ending = name.rpartition(".weight")
        looks.setdefault(module, []).append((ending, tensor.dtype, tensor.shape))
    tensors, read = dict(checkpoint.tensors), dict[object, MemoryStore]()
    for name, tensor in checkpoint.tensors.items():
        if name.endswith(_READ_FOR_SHAPES) and not isinstance(tensor.store, FileStore) and tensor.nbytes < 1 << 12:
            module, _, ending = name.rpartition(".weight")
            key = (module.rpartition(".")[2], ending, *looks[module])
            if key not in read:
                read[key] = MemoryStore(tensor.store.path, tensor.read().tobytes())
            tensors[name] = StoredTensor(name, tensor.dtype, tensor.shape, read[key], 0)
    return replace(checkpoint, ranks={ONLY_RANK: tensors})
