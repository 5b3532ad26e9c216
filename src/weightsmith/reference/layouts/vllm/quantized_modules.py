"""Which modules vLLM quantises. It matches a config's lists against its own names, which are those of fused layers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from weightsmith.checkpoint.quantization import SCHEME_KEY, ModuleGroup, Quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import module_of
from weightsmith.reference.codecs.claims import Claim, Interpretation, NameList
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight

_QKV, _GATE_UP = ("qkv_proj", ("q_proj", "k_proj", "v_proj")), ("gate_up_proj", ("gate_proj", "up_proj"))
_FUSED = {
    **dict.fromkeys(("attention.q", "attention.k", "attention.v"), _QKV),
    **dict.fromkeys(("mlp.gate", "mlp.up", "shared_expert.gate", "shared_expert.up"), _GATE_UP),
    **{
        f"delta_attention.{member}": ("in_proj_qkvgfab", ("q_proj", "k_proj", "v_proj", "b_proj", "f_a_proj"))
        for member in ("q", "k", "v", "beta", "f_a")
    },
    **dict.fromkeys(("tower_attention.q", "tower_attention.k", "tower_attention.v"), _QKV),
    **dict.fromkeys(
        ("latent_attention.q_a", "latent_attention.kv_a"), ("fused_qkv_a_proj", ("q_a_proj", "kv_a_proj_with_mqa"))
    ),
    **dict.fromkeys(("gated_delta_net.qkv", "gated_delta_net.z"), ("in_proj_qkvz", ("in_proj_qkv", "in_proj_z"))),
    **dict.fromkeys(("mamba.z", "mamba.x"), ("in_proj", ())),
    **dict.fromkeys(("mamba.B", "mamba.C", "mamba.dt"), ("bcdt_proj", ())),
}
"""By role: the module, and the published modules that it stands for."""
_CLASS_BY_ROLE = {EMBEDDING_ROLE: "VocabParallelEmbedding", HEAD_ROLE: "ParallelLMHead"}
_ALWAYS_PLAIN = {"shared_expert.output_gate", "residual_mix.score", "draft.input"}
_QUANTIZES_ITS_ROUTER = {"Qwen3MoeForCausalLM"}
_PLAIN_HEAD = {"AliceAIForCausalLM", "Plamo2ForCausalLM"}
_PUBLISHED_FUSED = {"Plamo2ForCausalLM"}
_MIXED = "tells apart the parts of a fused layer"


@dataclass(frozen=True)
class _Module:
    name: str
    parts: Sequence[str] = ()
    kind: str = "Linear"
    """Its class, or the word that the names of several have in common."""


def interpret(binding: Binding, scheme: Quantization, drafts: bool) -> Interpretation:
    """The main model leaves `drafts` alone, and they are a model of their own."""
    layers = {weight.name: block.layer for block in binding.model.blocks if block.draft for weight in block.own}
    rule = _Fp8Rule(scheme) if scheme.method == "fp8" else _CompressedRule(scheme)
    architecture = binding.config.config.architecture
    always_plain = _ALWAYS_PLAIN | ({HEAD_ROLE} if architecture in _PLAIN_HEAD else set())
    always_plain |= set() if architecture in _QUANTIZES_ITS_ROUTER else {"router.weight"}

    def claims(weight: Weight) -> Iterator[Claim]:
        if not weight.role or (weight.name in layers and not drafts):
            return
        module = _module(weight, architecture, layers.get(weight.name))
        yield Claim(module.name, None, "") if weight.role in always_plain else rule.claim(module)

    return Interpretation("vLLM", claims, list(_refusals(binding.config.values[SCHEME_KEY], scheme)))


def is_named_as_published(binding: Binding, weight: Weight) -> bool:
    """Whether it is certainly a layer that vLLM would quantise, and that a list would name as `interpret` does."""
    kinds = ("attention.", "latent_attention.", "mlp.", "experts.", "shared_expert.")
    usual = weight.role.startswith(kinds) and module_of(weight, 1).endswith("_proj")
    return usual and not overrides_for(binding).names and weight.name.startswith("model.layers.")


def _module(weight: Weight, architecture: str, draft_layer: int | None) -> _Module:
    if weight.experts:  # The first expert speaks for all.
        at = f"{weight.within}.experts" if weight.within else module_of(weight, 3)
        return _Module(at, [f"{at}.0.{part}_proj" for part in ("gate", "up", "down")], "RoutedExperts")
    at, _, own = module_of(weight, 1).rpartition(".")
    if draft_layer is not None:
        at = re.sub(r"^model\.mtp_layers\.\d+", f"model.layers.{draft_layer}", at)
    if weight.role not in _FUSED:
        return _Module(f"{at}.{own}".lstrip("."), kind=_CLASS_BY_ROLE.get(weight.role, "Linear"))
    fused, parts = _FUSED[weight.role]
    return _Module(f"{at}.{fused}", () if architecture in _PUBLISHED_FUSED else [f"{at}.{part}" for part in parts])


def _refusals(settings: dict[str, object], scheme: Quantization) -> Iterator[tuple[str, str]]:
    if scheme.method == "fp8" and settings.get("activation_scheme") is None:
        yield "activation_scheme", "is missing"
    if scheme.method == "fp8" and scheme.groups[0].input_scales and settings.get("weight_block_size"):
        yield "activation_scheme", "is static, which does not go with blocks"
    if isinstance(sparsity := settings.get("sparsity_config"), dict) and sparsity.get("targets"):
        yield "sparsity_config", "has targets"


class _Fp8Rule:
    """Whole names only. Experts are left plain by any entry that holds their module's name."""

    def __init__(self, scheme: Quantization) -> None:
        self.key = "ignored_layers" if scheme.ignored.get("ignored_layers") else "modules_to_not_convert"
        self.ignored, self.group = set(scheme.ignored.get(self.key, ())), scheme.groups[0]
        self.text = "\n".join(self.ignored)

    def claim(self, module: _Module) -> Claim:
        plain = partial(Claim, module.name, None)
        if module.kind in _CLASS_BY_ROLE.values():
            return plain("")
        if module.kind == "RoutedExperts":
            skipped = {module.name in self.text}
        else:
            skipped = {True} if module.name in self.ignored else {part in self.ignored for part in module.parts}
        if len(skipped) > 1:
            return plain(self.key, _MIXED)
        return plain(self.key) if True in skipped else Claim(module.name, self.group, self.key)


class _MovedNames(NameList):
    """vLLM keeps Step-3.5's shared expert inside `moe`, so a pattern may match it there."""

    def __contains__(self, name: str) -> bool:
        moved = name.replace(".share_expert.", ".moe.share_expert.")
        return super().__contains__(name) or any(pattern.match(moved) for pattern in self.patterns)


class _CompressedRule:
    """A module's own name goes first, then those of all its parts, then any target that its class name contains."""

    def __init__(self, scheme: Quantization) -> None:
        self.ignored = _MovedNames(scheme.ignored.get("ignore", ()))
        self.targets = [(group, _MovedNames(group.targets)) for group in scheme.groups]

    def claim(self, module: _Module) -> Claim:
        if module.kind == "RoutedExperts":
            claims = [self._claim(_Module(part, kind="Linear RoutedExperts")) for part in module.parts]
            mixed = len({claim.group for claim in claims}) > 1
            return Claim(module.name, claims[0].group, claims[0].key, _MIXED if mixed else "")
        return self._claim(module)

    def _claim(self, module: _Module) -> Claim:
        ignored = {True} if module.name in self.ignored else {part in self.ignored for part in module.parts}
        if True in ignored:
            return Claim(module.name, None, "ignore", _MIXED if len(ignored) > 1 else "")
        of_parts = [self._named(part) for part in module.parts]
        if group := self._named(module.name) or (of_parts[0] if of_parts and all(of_parts) else None):
            return Claim(module.name, group, group.targets_key)
        for group, targets in self.targets:
            if module.kind in targets or any(name.lower() in module.kind.lower() for name in targets.names):
                return Claim(module.name, group, "ignore")
        return Claim(module.name, None, self.targets[0][0].targets_key)

    def _named(self, name: str) -> ModuleGroup | None:
        return next((group for group, targets in self.targets if name in targets), None)
