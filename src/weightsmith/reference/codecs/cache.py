"""The scales of an FP8 key-value cache. No equation reads them, so like input scales they are only compared."""

from collections.abc import Iterator

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.quantization import SCHEME_KEY
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import module_of
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Component, Weight

_SCALE_BY_ROLE = {"attention.k": "k_scale", "attention.v": "v_scale"}


def bind_cache_scales(binding: Binding) -> list[Problem]:
    """Each is beside its projection; or, in an engine's layout, in the buffer of that name that is otherwise unset."""
    slots = {(module_of(b.beside, 2), b.name.rpartition(".")[2]): b for b in binding.buffers if b.beside}
    homeless = []
    for scale, at, suffix in list(_scales(binding)):
        if slot := slots.get((at, suffix)):
            binding.buffers.remove(slot)
            binding.hold(slot.name, scale, shape=slot.shape, stages=slot.stages, arrange=lambda value: value)
        elif binding.sharded:
            homeless.append(at)
            continue
        else:
            scalar = scale.name in binding.headers and binding.headers[scale.name].shape == ()
            binding.put(Stored(scale.name, (scale,), shape=() if scalar else (1,), arrange=lambda value: value))
        binding.model.weights[scale.name] = scale
    if not homeless:
        return []
    explanation = f"announces scales for the key-value cache, but this layout has no place for those of {homeless[0]}"
    return [Problem(CONFIG_NAME, Mistake.STALE_CONFIG, explanation, key=f"{SCHEME_KEY}.kv_cache_scheme")]


def _scales(binding: Binding) -> Iterator[tuple[Weight, str, str]]:
    for weight in binding.model.weights.values():
        if (suffix := _SCALE_BY_ROLE.get(weight.role)) and weight.name in binding.stored:
            at = module_of(weight, 2)
            yield Weight(f"{at}.{suffix}", (1,), component=Component.INPUT_SCALE, component_of=weight.name), at, suffix
