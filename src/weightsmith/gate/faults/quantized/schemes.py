"""Settings that disagree with the tensors. Each is changed in every file that states it."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.gate.faults.quantized.modules import any_module, blaming, module_names
from weightsmith.gate.faults.specimen import Damage, Specimen, require

Section = dict[str, Any]

_IGNORE_LISTS = ("ignore", "exclude_modules", "modules_to_not_convert", "llm_int8_skip_modules", "ignored_layers")


def _about_weights(section: Section) -> Iterator[Section]:
    yield section
    for key, inner in section.items():
        if isinstance(inner, dict) and not key.endswith(("activations", "cache_scheme")):
            yield from _about_weights(inner)


def _restate(s: Specimen, change: Callable[[Section], Section]) -> Damage:
    """`change` gives the keys that a section is to have anew."""
    texts = {name: file.read() for name, file in s.checkpoint.side_files.items() if name in QUANTIZATION_NAMES}
    files = {}
    for name, text in (texts | {CONFIG_NAME: s.checkpoint.config.text}).items():
        data = json.loads(text)
        roots = [data.get("quantization_config"), data.get("quantization")] if name == CONFIG_NAME else [data]
        for section in [section for root in roots if root for section in _about_weights(root)]:
            section.update(change(section))
        if data != json.loads(text):
            files[name] = json.dumps(data, indent=2).encode()
    require(files)
    return Damage(files=files)


def _replace(s: Specimen, keys: tuple[str, ...], change: Callable[[Any], Any]) -> Damage:
    return _restate(s, lambda section: {key: change(section[key]) for key in keys if section.get(key) is not None})


def _is_of_integers(s: Specimen) -> bool:
    """A format of floats has one width and no zero points. Any other is refused as unknown, and not judged."""
    return all(section.get("type") != "float" for section in _about_weights(s.setting("quantization_config") or {}))


def declare_reordering(s: Specimen) -> Damage:
    """For a fault in the index alone: engines ignore g_idx while `desc_act` is off."""
    off = (s.setting("quantization_config") or {}).get("desc_act") is False
    return _replace(s, ("desc_act",), lambda _: True) if off else Damage()


def halve_group(s: Specimen) -> Damage:
    return _replace(s, ("group_size",), lambda size: size // 2 if size > 0 else 16)


def misstate_bits(s: Specimen) -> Damage:
    module = any_module(s)
    require(_is_of_integers(s) and '"awq"' not in s.checkpoint.config.text.decode())
    return _replace(s, ("bits", "num_bits"), lambda bits: 8 if bits == module.bits == 4 else 2 if bits == 4 else 4)


def misstate_symmetry(s: Specimen) -> Damage:
    """Not `sym: false` on a symmetric GPTQ copy, whose stored zero points make that true enough."""
    require(_is_of_integers(s))
    flipped = {("symmetric", True): False, ("symmetric", False): True, ("sym", False): True}
    if s.setting("quantization_config") and s.setting("quantization_config").get("quant_method") == "awq":
        flipped = {("zero_point", True): False}
    return _restate(s, lambda section: {key: new for (key, old), new in flipped.items() if section.get(key) is old})


def misstate_code_book(s: Specimen) -> Damage:
    require(s.names(r"\.quant_map$"))
    return _replace(s, ("bnb_4bit_quant_type",), lambda kind: "fp4" if kind == "nf4" else "nf4")


def claim_gptq_v2(s: Specimen) -> Damage:
    """As likely a fault of every zero point as of the setting."""
    require(s.names(r"\.g_idx$"))
    damage = _restate(s, lambda section: {"checkpoint_format": "gptq_v2"} if "quant_method" in section else {})
    return damage | Damage(akin=tuple(s.names(r"\.qzeros$")))


def ignore_quantized_module(s: Specimen) -> Damage:
    name = s.choose(module_names(s))
    if s.names(r"_blocks$"):
        name = name.rpartition(".")[0]  # the experts are one module

    def listed(section: Section) -> Section:
        if "mode" in section and "group_size" in section:  # MLX has a key for each module
            return {name: False}
        return {key: [*(section[key] or ()), name] for key in _IGNORE_LISTS if key in section}

    return _restate(s, listed) | blaming(s, name)


def forget_ignored_head(s: Specimen) -> Damage:
    require(s.weights(r"^lm_head\.weight$"))
    damage = _replace(s, ("ignore", "exclude_modules"), lambda names: [name for name in names if name != "lm_head"])
    return damage | blaming(s, "lm_head")
