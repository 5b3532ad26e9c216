"""Every use of transformers' internals: how it builds a model, and how it gets from a file's tensors to parameters.

`make transformers-check` runs the tests of this package on the oldest and the newest release that we allow.
"""

import copy
import inspect
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import core_model_loading as loading
from transformers import initialization
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.utils.output_capturing import _active_collector

from weightsmith.reference import transformers_config
from weightsmith.reference.transformers_config import Refused, quietly

_KINDS = ("CAUSAL_LM_", "SEQ_TO_SEQ_CAUSAL_LM_", "IMAGE_TEXT_TO_TEXT_", "MASKED_LM_")
_IGNORED_BY_ALL = (r"(^|\.)position_ids$", r"rotary_emb\.inv_freq")
_MOST_BUFFER_BYTES = 1 << 31
_WITHIN_AN_AXIS = {"Transpose": ("dim0", "dim1"), "Interleave": ("dim",), "Concatenate": ("dim",), "Chunk": ("dim",)}


@contextmanager
def unrecorded() -> Iterator[None]:
    """A model lists its layers' outputs through hooks, which must not see a layer that is run again."""
    collector: Any = _active_collector
    token = collector.set(None)
    try:
        yield
    finally:
        collector.reset(token)


def text_section(config: Any, decoder: bool | None = None) -> Any:
    """Where there are several, the encoder's, which reads the tokens."""
    try:
        return config.get_text_config(decoder=decoder)
    except ValueError:
        return config.get_text_config(encoder=True)


def native_class(raw: Mapping[str, Any], architecture: str) -> tuple[Any, Any]:
    """The class that the config names and its config. Loaders go by `model_type`, so that wins where they disagree."""
    config = transformers_config.read(raw)
    with quietly():
        named = getattr(transformers, architecture, None)
        if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
            for part in (config, text_section(config)):
                if named.config_class is type(part):
                    return named, part
        tables = [getattr(transformers, f"MODEL_FOR_{kind}MAPPING") for kind in _KINDS] + [transformers.MODEL_MAPPING]
        found = next((table[type(config)] for table in tables if type(config) in table), named)
        chosen = found[0] if isinstance(found, tuple) else found
        if chosen is None:
            raise Refused(f"it has no class {architecture}")
        return chosen, config if chosen.config_class is type(config) else text_section(config)


def own_class(raw: Mapping[str, Any], architecture: str, folder: Path) -> tuple[Any, Any]:
    """As `native_class`, from the checkpoint's own code."""
    transformers_config.require_bounded(raw)
    with quietly():
        models = [place for key, place in raw["auto_map"].items() if key.startswith("AutoModel")]
        if not models:
            return native_class(raw, architecture)
        named = next((place for place in models if place.endswith(f".{architecture}")), models[0])
        chosen: Any = get_class_from_dynamic_module(named, folder)
        place = raw["auto_map"].get("AutoConfig")
        kind: Any = get_class_from_dynamic_module(place, folder) if place else chosen.config_class
        chosen.register_for_auto_class()  # That marks it as custom code, to which no built-in renaming applies.
        return chosen, kind.from_dict(json.loads(json.dumps(raw)), name_or_path=str(folder))


@dataclass
class Delivery:
    """The tensors of a file that together become one parameter, or several."""

    parameter: str
    converter: Any
    """None if the one tensor is the parameter."""
    by_pattern: dict[str, list[str]] = field(default_factory=dict)

    @property
    def sources(self) -> list[str]:
        patterns = self.converter.source_patterns if self.converter else self.by_pattern
        return [name for pattern in patterns for name in self.by_pattern.get(pattern, ())]

    def does(self, *kinds: str) -> bool:
        """Whether it is one of these operations alone, along the first axis."""
        first, *others = self.converter.operations
        return not others and type(first).__name__ in kinds and first.dim == 0

    @property
    def turns_matrices(self) -> bool:
        """Whether all that it does is to exchange the second axis and the third."""
        steps = self.converter.operations
        return [type(step).__name__ for step in steps] == ["Transpose"] and {steps[0].dim0, steps[0].dim1} == {1, 2}

    @property
    def keeps_first_axis(self) -> bool:
        """If so, it can be run on one expert at a time."""
        return all(
            (axes := _WITHIN_AN_AXIS.get(type(step).__name__)) and all(getattr(step, axis) for axis in axes)
            for step in self.converter.operations
        )


class _NoFilling(TorchFunctionMode):
    """Drawing values for a tensor that has none takes most of the time of building a model."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "").endswith(("normal_", "uniform_")):
            target = args[0] if args else kwargs["tensor"]
            if target.is_meta:
                return target
        return function(*args, **kwargs or {})


class Skeleton:
    """A model with no values in it."""

    def __init__(self, kind: Any, config: Any) -> None:
        self._kind, self._config, self._fused = kind, config, False
        if getattr(config, "fusion_config", None):
            raise Refused("fusion_config replaces its modules as it loads")
        options = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
        with quietly(), torch.device("meta"), initialization.meta_device_safe_creation_ops():
            with initialization.no_tie_weights(), _NoFilling():
                self.module: Any = kind._from_config(copy.deepcopy(config), **options).eval()
            self._shape_as_tied()
            saved = self.module.state_dict(keep_vars=True)
        for each in self.module.modules() if self.module.can_generate() else ():  # Others may need their cache.
            if getattr(getattr(each, "config", None), "use_cache", False):
                each.config.use_cache = False
        self.saved: dict[str, Tensor] = {name: each for name, each in saved.items() if isinstance(each, Tensor)}
        """Parameters and saved buffers. Only their shapes and types mean anything."""

    def _shape_as_tied(self) -> None:
        """Tying replaces a parameter, whatever shape the config gave it."""
        own = dict(self.module.named_parameters(remove_duplicate=False))
        for follower, leader in self.module.all_tied_weights_keys.items():
            if {follower, leader} <= own.keys() and own[follower].shape != own[leader].shape:
                self.put(follower, torch.nn.Parameter(torch.empty_like(own[leader])))

    def again(self, **text_settings: object) -> "Skeleton":
        config = copy.deepcopy(self._config) if text_settings else self._config
        for key, value in text_settings.items():
            setattr(text_section(config), key, value)
        return Skeleton(self._kind, config)

    def put(self, name: str, value: Tensor) -> None:
        path, _, leaf = name.rpartition(".")
        owner = self.module.get_submodule(path)
        (owner._parameters if leaf in owner._parameters else owner._buffers)[leaf] = value

    @cached_property
    def ties(self) -> list[list[str]]:
        """The names that stand for one tensor, wherever a file holds only one of them."""
        first = {id(tensor): name for name, tensor in reversed(self.saved.items())}
        pairs = [*self.module.all_tied_weights_keys.items(), *((n, first[id(t)]) for n, t in self.saved.items())]
        groups: dict[str, list[str]] = {}
        for follower, leader in pairs:
            if follower != leader and {follower, leader} <= self.saved.keys():
                joined = list(dict.fromkeys([*groups.get(leader, [leader]), *groups.get(follower, [follower])]))
                groups |= dict.fromkeys(joined, joined)
        return list({id(group): group for group in groups.values()}.values())

    def takes_option(self, name: str) -> bool:
        return name in inspect.signature(self._kind.__init__).parameters

    def may_lack(self, name: str) -> bool:
        return any(re.search(pattern, name) for pattern in self.module._keys_to_ignore_on_load_missing or ())

    def passes_over(self, name: str) -> bool:
        patterns = (*(self.module._keys_to_ignore_on_load_unexpected or ()), *_IGNORED_BY_ALL)
        return any(re.search(pattern, name) for pattern in patterns)

    @cached_property
    def unsaved(self) -> list[str]:
        """The buffers that the model computes for itself, such as rotary tables."""
        return [name for name, _ in self.module.named_non_persistent_buffers(remove_duplicate=False)]

    def initial(self, names: Collection[str], seed: int = 0) -> dict[str, Tensor]:
        """What loading leaves in these when no file holds them. Those that nothing sets are left out."""
        if not names:
            return {}
        fresh = self.again()
        like = {name: fresh.module.get_parameter_or_buffer(name) for name in names}
        if (size := sum(tensor.nbytes for tensor in like.values())) > _MOST_BUFFER_BYTES:
            raise Refused(f"its config describes tables of {size:,} bytes, past the limit of {_MOST_BUFFER_BYTES:,}")
        blanks = {name: _blank(tensor) for name, tensor in like.items()}
        for name, blank in blanks.items():
            fresh.put(name, blank)
        with quietly(), torch.random.fork_rng([]), _NoFilling():
            torch.default_generator.manual_seed(seed)
            for module in fresh.module.modules():
                module._is_hf_initialized = False
            fresh.module.initialize_weights()
        holders = {name: fresh.module.get_submodule(name.rpartition(".")[0]) for name in names}
        found = {name: getattr(holder, name.rpartition(".")[2]) for name, holder in holders.items()}
        return {name: each.detach() for name, each in found.items() if _was_set(each, blanks[name])}

    def attend_in_pieces(self, wanted: bool) -> None:
        """Plain attention holds a score for every pair of positions. The fused one cannot cap them."""
        wanted = wanted or self._negates_its_mask
        if wanted == self._fused:
            return
        self._fused, described = wanted, self.module.config.to_json_string(use_diff=False)
        if self._negates_its_mask or not re.search(r'"\w*(attn|attention)\w*cap\w*": [0-9]', described):
            with suppress(Refused), quietly():
                self.module.set_attn_implementation("sdpa" if wanted else "eager")

    @cached_property
    def _negates_its_mask(self) -> bool:
        """That takes a mask of booleans. Plain attention is given one to add, and would then see nothing."""
        kinds = {type(each) for each in self.module.modules() if "Attention" in type(each).__name__}
        return any("logical_not" in inspect.unwrap(kind.forward).__code__.co_names for kind in kinds)

    def published(self, name: str) -> str:
        """What `save_pretrained` calls a tensor, which changes less from release to release than its own name."""
        for rule in self._backwards[0]:
            name = rule.rename_source_key(name)[0]
        return name

    def expert_parts(self, name: str) -> list[str]:
        """For experts that are published one to a tensor: their names, with `{e}`, in the order of the rows."""
        for converter in self._backwards[1]:
            renamed, pattern = converter.rename_source_key(name)
            if pattern is not None and _stacks_experts(converter.reverse_transform()):
                first, leaves = converter.target_patterns[0], converter.target_patterns
                return [self.published(renamed.replace(first, leaf).replace("*", "{e}")) for leaf in leaves]
        for converter in self._dealers:  # Several parameters share the published names, so each keeps its own start.
            if name.endswith(tuple(converter.target_patterns)):
                start = name.rpartition(".")[0]
                return [f"{start}.{{e}}{leaf.partition('*')[2]}" for leaf in converter.source_patterns]
        return []

    def deliveries(self, names: Iterable[str]) -> dict[str, Delivery]:
        """By the first parameter that each one fills."""
        renamings, converters = _by_kind(self._rules(add_legacy=True))
        found: dict[str, Delivery] = {}
        prefix = self.module.base_model_prefix
        for name in sorted(names, key=loading.dot_natural_key):
            target, pattern = loading.rename_source_key(name, renamings, converters, prefix, self.saved)
            if target not in self.saved and name in self.saved:
                target, pattern = name, None
            if target in self.saved:
                converter = next((each for each in reversed(converters) if pattern in each.source_patterns), None)
                delivery = found.setdefault(target, Delivery(target, converter))
                if not delivery.by_pattern or (converter and converter is delivery.converter):
                    delivery.by_pattern.setdefault(pattern or "", []).append(name)
        return found

    def convert(self, delivery: Delivery, read: Callable[[str], Tensor]) -> dict[str, Tensor]:
        """The parameters that a delivery gives."""
        converter = copy.deepcopy(delivery.converter)
        for pattern, names in delivery.by_pattern.items():
            for name in names:
                converter.add_tensor(delivery.parameter, name, pattern, read(name))
        with quietly():
            made = converter.convert(delivery.parameter, model=self.module, config=self.module.config)
        return {name: value[0] if isinstance(value, list) else value for name, value in made.items()}

    def dealt_experts(self, delivery: Delivery) -> dict[str, list[list[str]]]:
        """Where one list of experts is dealt out to several parameters: for each, its experts' tensors."""
        if not _deals_experts(delivery.converter):
            return {}
        names = delivery.sources
        made = self.convert(delivery, lambda name: torch.tensor([[names.index(name)]]))
        return {target: [[names[n] for n in own] for own in ids[..., 0].tolist()] for target, ids in made.items()}

    @cached_property
    def _dealers(self) -> list[Any]:
        return list(filter(_deals_experts, _by_kind(self._rules(add_legacy=False))[1]))

    @cached_property
    def _backwards(self) -> tuple[list[Any], list[Any]]:
        rules = [rule for rule in self._rules(add_legacy=False) if not isinstance(rule, loading.PrefixChange)]
        with quietly():
            return _by_kind([rule.reverse_transform() for rule in reversed(rules)])

    def _rules(self, add_legacy: bool) -> list[Any]:
        with quietly():
            return get_model_conversion_mapping(self.module, add_legacy=add_legacy)


def _blank(like: Tensor) -> Tensor:
    return torch.full_like(like, torch.nan if like.is_floating_point() else 0, device="cpu")


def _was_set(found: Tensor, blank: Tensor) -> bool:
    if found.is_meta or found.is_floating_point():
        return not found.is_meta and not found.isnan().any()
    return found is not blank or found._version > 0 or bool(found.any())


def _by_kind(rules: Collection[Any]) -> tuple[list[Any], list[Any]]:
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    return renamings, [rule for rule in rules if isinstance(rule, loading.WeightConverter)]


def _deals_experts(converter: Any) -> bool:
    steps = [(getattr(step, "stack_dim", None), getattr(step, "concat_dim", None)) for step in converter.operations]
    return steps == [(0, 1)] and len(converter.target_patterns) > 1 and "*" in converter.source_patterns[0]


def _stacks_experts(converter: Any) -> bool:
    steps = [(type(step).__name__, getattr(step, "dim", None)) for step in converter.operations]
    return steps in ([("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)])
