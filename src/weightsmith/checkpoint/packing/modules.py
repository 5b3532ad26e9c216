"""Finds a folder's quantised modules, and holds each one's tensors to the scheme that is stated for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct, structs

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.packing.forms import FORMS, Member, Misshapen, Parts
from weightsmith.checkpoint.packing.scheme import Form, LayerKind, Scheme, Statement
from weightsmith.checkpoint.packing.statements import statements
from weightsmith.checkpoint.tensors import Shape, Table

_CACHE_SCALES = (".k_scale", ".v_scale", ".q_scale", ".kv_scale", ".k_zero_point", ".v_zero_point", ".q_zero_point")
_CONV1D_TYPES = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
"""Their layers' plain weights are [I, O], and quantisers turn them. Square ones would not show it."""
_CONV1D_NAMES = tuple(f".{name}.weight" for name in ("c_attn", "q_attn", "c_proj", "c_fc"))


class PackedModule(Struct, frozen=True, eq=False):
    weight: str
    """The name of the plain tensor that it stands for."""
    scheme: Scheme
    parts: Parts
    shape: Shape
    """[O, I], or [experts, O, I]."""
    turned: bool
    """Whether the plain tensor is [..., I, O]."""

    @property
    def name(self) -> str:
        return self.weight.removesuffix(".weight")

    @property
    def plain_shape(self) -> Shape:
        return (*self.shape[:-2], *self.shape[:-3:-1]) if self.turned else self.shape


class Flaw(Struct, frozen=True):
    """A module that cannot be decoded."""

    weight: str
    tensor: str
    explanation: str
    missing: bool
    tensors: tuple[str, ...]
    """All that it has."""


class Misstatement(Struct, frozen=True):
    """A setting that the tensors contradict. Their modules are described as they are stored."""

    file: str
    key: str
    explanation: str


class Packing(Struct, frozen=True):
    statements: Sequence[Statement]
    modules: dict[str, PackedModule]
    """By the name of the plain tensor."""
    flaws: Sequence[Flaw]
    misstatements: Sequence[Misstatement]
    cache_scales: Sequence[str]
    """The tensors that are for a quantised key-value cache."""

    @property
    def tensors(self) -> set[str]:
        """All that a plain model would not have as they are."""
        whole = (tensor.name for module in self.modules.values() for tensor in module.parts.values())
        return {*whole, *(name for flaw in self.flaws for name in flaw.tensors), *self.cache_scales}


def find_packing(checkpoint: Checkpoint) -> Packing | None:
    """None if no quantisation is stated. It reads headers, and the few bytes in which some forms keep a shape."""
    if not (stated := statements(checkpoint)):
        return None
    first, tensors = stated[0], checkpoint.tensors
    by_scheme = defaultdict(list)
    for weight in _quantized_weights(tensors, first):
        claimed = first.claim(weight.removesuffix(".weight"), LayerKind.LINEAR)
        fitting = (each for each in first.schemes if _shape(tensors, weight, each))
        by_scheme[claimed or next(fitting, first.schemes[0])].append(weight)
    modules, flaws, misstatements = {}, [], []
    values = checkpoint.optional_config.values.readable() if checkpoint.optional_config else {}
    for claimed, weights in by_scheme.items():
        scheme, field = _as_stored(tensors, weights, claimed, values.get("hidden_size"))
        if field:
            explanation = _contradiction(first.key_of(field), field, claimed, scheme)
            misstatements.append(Misstatement(first.file, first.key_of(field), explanation))
        for weight in weights:
            conv1d = values.get("model_type") in _CONV1D_TYPES and weight.endswith(_CONV1D_NAMES)
            try:
                modules[weight] = _module(tensors, weight, scheme, conv1d)
            except Misshapen as error:
                flaws.append(_flaw(tensors, weight, scheme, error, first.method))
    cache = [name for name in tensors if name.endswith(_CACHE_SCALES)] if first.cache_scales else []
    return Packing(stated, modules, flaws, misstatements, cache)


def _sibling(weight: str, ending: str) -> str:
    """Packed experts do not end in `weight`."""
    if weight.endswith(".weight"):
        return weight.removesuffix("weight") + ending
    return weight + ending.removeprefix("weight") if ending.startswith("weight") else f"{weight}_{ending}"


def _quantized_weights(tensors: Table, stated: Statement) -> list[str]:
    """A module counts by its codes, a `weight_scale`, two other tensors of its form, or a `weight` beside one."""
    forms = {scheme.form for scheme in stated.schemes}
    endings = {ending for form in forms for names in FORMS[form].endings.values() for ending in names} - {"weight"}
    found: dict[str, list[str]] = defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.dtype not in FLOATS and (name.endswith(".weight") or _holds_experts(name, tensor.shape, forms)):
            found[name] += ["weight", "codes"]
        for ending in endings:
            if name.endswith(f".{ending}"):
                found[name.removesuffix(ending) + "weight"].append(ending)
            elif ending.startswith("weight_") and name.endswith(tail := ending.removeprefix("weight")):
                found[name.removesuffix(tail)] += [ending] * (name.removesuffix(tail).endswith("_proj"))
    codes = {ending for form in forms for ending in FORMS[form].endings[Member.CODES]}
    telling = codes | {ending for ending in endings if ending.startswith("weight_scale")}
    return [w for w, own in found.items() if len(own) > 1 or telling.intersection(own) or (own and w in tensors)]


def _holds_experts(name: str, shape: Shape, forms: set[Form]) -> bool:
    return len(shape) == 3 and name.endswith("_proj") and Form.MXFP4_EXPERTS not in forms


def _parts(tensors: Table, weight: str, form: Form) -> Parts:
    names = ((part, _sibling(weight, ending)) for part, own in FORMS[form].endings.items() for ending in own[::-1])
    return Parts({part: tensors[name] for part, name in names if name in tensors})


def _module(tensors: Table, weight: str, scheme: Scheme, conv1d: bool) -> PackedModule:
    parts = _parts(tensors, weight, scheme.form)
    shape = FORMS[scheme.form].measure(parts, scheme)
    if weight in tensors and parts[Member.CODES].name != weight:
        raise Misshapen(Member.CODES, f"lies beside a plain {weight}, and only one of them can count")
    turned = (conv1d and scheme.form is not Form.AFFINE) or scheme.form is Form.MXFP4_EXPERTS  # MLX has no Conv1D.
    return PackedModule(weight, scheme, parts, shape, turned)


def _shape(tensors: Table, weight: str, scheme: Scheme) -> Shape | None:
    with suppress(Misshapen):
        return FORMS[scheme.form].measure(_parts(tensors, weight, scheme.form), scheme)
    return None


def _flaw(tensors: Table, weight: str, scheme: Scheme, error: Misshapen, method: str) -> Flaw:
    parts = _parts(tensors, weight, scheme.form)
    inverse = (
        method == "fp8" and scheme.group and error.part is Member.SCALES
    )  # That method's name for a block's scale.
    expected = _sibling(weight, FORMS[scheme.form].endings[error.part][1 if inverse else 0])
    name, own = parts[error.part].name if error.part in parts else expected, (each.name for each in parts.values())
    return Flaw(weight, name, f"{error}, as its module is stated to be {scheme}", error.missing, (weight, *own))


def _as_stored(tensors: Table, weights: Sequence[str], claimed: Scheme, hidden: object) -> tuple[Scheme, str]:
    """Where most modules fit a scheme that differs in one field, the setting is at fault, and not they."""
    sample = weights[:: max(1, len(weights) // 64)]

    def merit(scheme: Scheme) -> tuple[int, int]:
        """Twice the bits in half as many inputs may have the same shapes."""
        shapes = [shape for weight in sample if (shape := _shape(tensors, weight, scheme))]
        return len(shapes), sum(shape[-1] == hidden for shape in shapes)

    if 2 * merit(claimed)[0] > len(sample):
        return claimed, ""
    scheme, field = max(_neighbours(claimed), key=lambda each: merit(each[0]))
    return (scheme, field) if merit(scheme)[0] == len(sample) else (claimed, "")


def _neighbours(scheme: Scheme) -> Iterator[tuple[Scheme, str]]:
    yield from ((structs.replace(scheme, bits=bits), "bits") for bits in (2, 3, 4, 5, 6, 8))
    for size in (0, *(1 << power for power in range(3, 11))):
        for height in {scheme.height, 1, size}:
            yield structs.replace(scheme, group=size, height=height), "group"
    yield structs.replace(scheme, symmetric=not scheme.symmetric), "symmetric"
    yield structs.replace(scheme, reordered=not scheme.reordered), "reordered"
    if scheme.form in (Form.NF4, Form.FP4):
        yield structs.replace(scheme, form=Form.FP4 if scheme.form is Form.NF4 else Form.NF4), "form"


def _contradiction(key: str, field: str, claimed: Scheme, stored: Scheme) -> str:
    if thing := {"symmetric": "zero points", "reordered": "an index of groups"}.get(field):
        held = stored.reordered if field == "reordered" else not stored.symmetric
        reads, has = ("ignore", "have") if held else ("expect", "lack")
        return f"{key} makes a loader {reads} {thing}, which the modules {has}"
    return f"{key} says {claimed}, but the tensors are {stored}"
