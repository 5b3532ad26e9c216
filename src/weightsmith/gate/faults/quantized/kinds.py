"""Every fault for a quantised folder, by the kind of mistake that causes it."""

from collections.abc import Callable
from functools import partial
from math import nan

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.gate.faults.kinds import Plantable
from weightsmith.gate.faults.quantized import codes, parts, scales, schemes, smoothing
from weightsmith.gate.faults.specimen import Damage, Specimen

_KINDS: dict[str, dict[str, Callable[[Specimen], Damage]]] = {
    "packing": {
        "neighbouring codes swapped": codes.swap_nibbles,
        "each word's codes reversed": codes.reverse_words,
        "AWQ's order and the plain one confused": codes.confuse_awq_order,
        "signed and unsigned codes confused": codes.confuse_signedness,
    },
    "zero points": {
        "one module's zero points off by one": codes.shift_zeros,
        "every zero point off by one": codes.shift_every_zero,
        "one module's codes off by one": codes.shift_codes,
        "zero points reset to the middle": codes.centre_zeros,
        "offsets negated": scales.negate_offsets,
    },
    "group index": {
        "g_idx reset": codes.reset_index,
        "g_idx left out": codes.drop_index,
        "g_idx shuffled": codes.shuffle_index,
    },
    "scales": {
        "scales inverted": scales.invert,
        "scales doubled": partial(scales.multiply, factor=2),
        "scales halved": partial(scales.multiply, factor=0.5),
        "scales in transposed order": scales.transpose,
        "another layer's scales": scales.take_from_another_layer,
    },
    "unusable scale": {
        "a scale that is NaN": partial(scales.multiply_one, factor=nan),
        "the scales left out": scales.drop,
        "an activation scale of zero or NaN": scales.spoil_activation_scale,
    },
    "one group or row": {
        "one group's scale zeroed": partial(scales.multiply_one, factor=0),
        "one group's scale doubled": partial(scales.multiply_one, factor=2),
        "one row zeroed": parts.zero_row,
        "two rows swapped": parts.swap_rows,
    },
    "parts exchanged": {
        "gate and up exchanged": parts.exchange_gate_and_up,
        "k and v exchanged": parts.exchange_k_and_v,
        "a module exchanged with another layer's": parts.exchange_across_layers,
        "two experts exchanged": parts.exchange_experts,
    },
    "RoPE permutation": {"the rows of q or k permuted": parts.permute_rope},
    "smoothing": {
        "a norm smoothed, and not its readers": smoothing.smooth_norm_alone,
        "up's rows smoothed, and not down's columns": smoothing.smooth_rows_alone,
    },
    "plain tensor": {
        "1 added to a norm": smoothing.offset_norm,
        "the embedding 2% too large": smoothing.scale_embedding,
        "one token's embedding zeroed": smoothing.zero_embedding_row,
        "a bias left at zero": smoothing.zero_bias,
    },
    "config: quantisation": {
        "another group size": schemes.halve_group,
        "another number of bits": schemes.misstate_bits,
        "symmetry misstated": schemes.misstate_symmetry,
        "NF4 and FP4 confused": schemes.misstate_code_book,
        "GPTQ's second format claimed": schemes.claim_gptq_v2,
        "a quantised module listed as ignored": schemes.ignore_quantized_module,
        "a plain head not listed as ignored": schemes.forget_ignored_head,
    },
}


def quantized_faults(source: Checkpoint | None = None) -> tuple[Plantable, ...]:
    """For a folder of one rank. Undoing a real smoothing takes the source's values."""
    faults = [Plantable(kind, *entry) for kind, entries in _KINDS.items() for entry in entries.items()]
    if source is not None:
        faults += [
            Plantable("smoothing", "a norm's smoothing undone", partial(smoothing.restore_norm, source=source)),
            Plantable("smoothing", "one reader left unsmoothed", partial(smoothing.skip_one_reader, source=source)),
        ]
    return tuple(faults)
