"""Holds what an unpacked folder states of its modules to their tensors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule, Packing
from weightsmith.checkpoint.packing.scheme import Form, LayerKind, Scheme, Statement
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.packed.catalogue import terms_of
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.storage import read_tensor
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE
from weightsmith.support.folding import summary, template_of

_LAYER_BY_ROLE = {EMBEDDING_ROLE: LayerKind.EMBEDDING, HEAD_ROLE: LayerKind.HEAD}
_LINEAR_ROLES = ("attention.", "mlp.")
_Complaint = tuple[str, str, str]
"""The field of the statement, a sentence with a place for the modules, and one of them."""


def with_packing_problems(checkpoint: Unpacked, binding: Binding, problems: Sequence[Problem]) -> list[Problem]:
    """A module that cannot be decoded has been found missing, and its flaw takes the place of that."""
    packing = checkpoint.packing
    missing = {problem.tensor: problem for problem in problems if problem.mistake is Mistake.MISSING}
    found = [Problem(m.file, Mistake.STALE_CONFIG, m.explanation, key=m.key) for m in packing.misstatements]
    found = found or [problem for stated in packing.statements for problem in _misreadings(stated, packing, binding)]
    for flaw in packing.flaws:
        own = Problem(flaw.tensor, Mistake.MISSING if flaw.missing else Mistake.SHAPE, flaw.explanation)
        lost = missing.get(flaw.weight)
        found.append(replace(own, weights=lost.weights, unreadable=True) if lost else own)
    if 2 * len(shuffled := _shuffled_in_secret(packing)) <= len(packing.modules):
        explanation = "is shuffled, though the config says that no index is, so engines may ignore it"
        found += [Problem(module.parts[Member.GROUPS].name, Mistake.GROUP_INDEX, explanation) for module in shuffled]
    for name in checkpoint.activation_scales:
        if name in checkpoint.tensors and "zero_point" not in name:
            values = read_tensor(checkpoint.tensors[name]).float()
            if not (values.isfinite() & (values > 0)).all():
                found.append(Problem(name, Mistake.SCALE, "is no positive number, as a scale must be"))
    found += _lost_cache_scales(packing, binding)
    flawed = {flaw.weight for flaw in packing.flaws}
    return [*found, *(problem for problem in problems if problem.tensor not in flawed)]


def _lost_cache_scales(packing: Packing, binding: Binding) -> Iterator[Problem]:
    """ModelOpt leaves them out where they are 1."""
    stated, held = packing.statements[0], {*packing.cache_scales}
    for stored in binding.tensors() if stated.cache_scales and stated.method != "modelopt" else ():
        if stored.parts[0].role == "attention.k" and stored.name in packing.modules:
            at = stored.name.rsplit(".", 2)[0]
            for own in "kv":
                if held.isdisjoint((f"{at}.{own}_scale", f"{at}.{own}_proj.{own}_scale", f"{at}.kv_scale")):
                    yield Problem(f"{at}.{own}_scale", Mistake.MISSING, "is missing, though the config announces it")


def _misreadings(stated: Statement, packing: Packing, binding: Binding) -> Iterator[Problem]:
    layers = {
        name: _LAYER_BY_ROLE.get(stored.parts[0].role, LayerKind.LINEAR if stored.parts[0].role else None)
        for stored in reversed(list(binding.tensors()))  # Where two are tied, the embedding counts.
        for name in stored.names()
    }
    complaints = [each for module in packing.modules.values() for each in _of_module(stated, module, layers)]
    complaints += [*_of_plain_modules(stated, packing, binding), *_of_values(stated, packing)]
    grouped = defaultdict(list)
    for field, text, module in complaints:
        grouped[stated.key_of(field), text].append(module)
    for (key, text), modules in grouped.items():
        yield Problem(stated.file, Mistake.STALE_CONFIG, f"{key} {text.format(summary(modules))}".strip(), key=key)


def _of_module(stated: Statement, module: PackedModule, layers: dict[str, LayerKind | None]) -> Iterator[_Complaint]:
    known, scheme = layers.get(module.weight), module.scheme
    name = module.name if module.weight.endswith(".weight") else module.name.rpartition(".")[0]
    claims = [stated.claim(name, layer) for layer in ([known] if known else [LayerKind.LINEAR, LayerKind.EMBEDDING])]
    if not (claimed := next(filter(None, claims), None)):
        yield "plain", "makes a loader expect plain weights for {}, where the folder holds codes and scales", name
    elif field := _first_difference(claimed, scheme):
        yield field, f"makes a loader expect {claimed} for {{}}, where the folder holds {scheme}", name
    elif claimed.input_scales != (Member.INPUT_SCALE in module.parts):
        text = "stored scales, but there are none" if claimed.input_scales else "no stored scales, but there are some"
        yield "input_scales", f"says that inputs have {text} for {{}}", name


def _first_difference(claimed: Scheme, stored: Scheme) -> str | None:
    fields = ("form", "bits", "group", "height", "symmetric", "reordered")
    return next((field for field in fields if getattr(claimed, field) != getattr(stored, field)), None)


def _of_plain_modules(stated: Statement, packing: Packing, binding: Binding) -> Iterator[_Complaint]:
    """Only where it is surely a linear layer that the loader would reach: beside or like a quantised one."""
    quantized = {*packing.modules, *(flaw.weight for flaw in packing.flaws)}
    templates, parents = set(map(template_of, quantized)), {name.rsplit(".", 2)[0] for name in quantized}
    for stored in () if stated.by_tensors else binding.tensors():
        weight = stored.parts[0]
        if weight.role == HEAD_ROLE and weight.name in quantized:  # Tied or not, it has codes of its own.
            continue
        for name in (name for name in stored.names() if name not in quantized and name.endswith(".weight")):
            module = (weight.name if weight.role == HEAD_ROLE else name).removesuffix(".weight")
            linear = weight.role.startswith(_LINEAR_ROLES) and len(weight.shape) == 2
            if weight.role == HEAD_ROLE:  # A wrapper may publish it under a longer name than its module has.
                expected = all(stated.claim(each, LayerKind.HEAD) for each in (module, module.rpartition(".")[2]))
            else:
                reached = template_of(name) in templates or (linear and name.rsplit(".", 2)[0] in parents)
                expected = reached and stated.claim(module, LayerKind.LINEAR) is not None
            if expected and name in binding.headers:
                yield "plain", "makes a loader expect codes and scales for {}, where the weights are plain", module


def _of_values(stated: Statement, packing: Packing) -> Iterator[_Complaint]:
    """Some forms look the same whatever is stated, and fast kernels go by the statement. One odd module is damaged."""
    modules = list(packing.modules.values())
    if 2 * len(shuffled := _shuffled_in_secret(packing)) > len(modules):
        yield from (("reordered", "is off, so engines ignore the shuffled g_idx of {}", m.name) for m in shuffled)
    sample = {module: terms_of(module, 0, 0, min(module.shape[-2], 64)) for module in modules[:: len(modules) // 8 + 1]}
    zeros = [
        terms.zeros for module, terms in sample.items() if module.scheme.symmetric and Member.ZEROS in module.parts
    ]
    if zeros and all(each is not None and each.min() < each.max() for each in zeros):
        yield "symmetric", "makes engines ignore the zero points of {} and the others", modules[0].name
    narrow = [terms for module, terms in sample.items() if module.scheme.form is Form.INT8]
    if narrow and all(terms.codes.max() > terms.levels.high for terms in narrow):
        yield "bits", "leaves no room for the codes of {} and the others", modules[0].name


def _shuffled_in_secret(packing: Packing) -> list[PackedModule]:
    indexed = (m for m in packing.modules.values() if Member.GROUPS in m.parts and not m.scheme.reordered)
    return [module for module in indexed if (read_tensor(module.parts[Member.GROUPS]).diff() < 0).any()]
