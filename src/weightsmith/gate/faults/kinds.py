"""Every fault that can be planted, by the kind of mistake that causes it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from weightsmith.gate.faults import loading, order, placement, ranks, settings, side_files, subtle, values
from weightsmith.gate.faults.specimen import Damage, Specimen


@dataclass(frozen=True)
class Plantable:
    kind: str
    description: str
    damage: Callable[[Specimen], Damage]


_KINDS: dict[str, dict[str, Callable[[Specimen], Damage]]] = {
    "dropped tensor": {
        "a tensor left out": values.drop_tensor,
        "a bias left at zero": values.zero_bias,
        "a bias that the engine will not load": values.add_stray_bias,
    },
    "unfilled target": {
        "a tensor of zeros": values.zero_tensor,
        "the v part left at zero": values.zero_v,
        "one expert's up part left at zero": values.zero_experts_up,
        "one NaN": values.write_nan,
        "a matrix one column short": values.cut_short,
    },
    "bad rename": {
        "a rename applied twice": values.misname,
        "two tensors of a layer exchanged": order.exchange_in_layer,
        "a tensor exchanged with another layer's": order.exchange_across_layers,
        "a tensor overwritten by another layer's": order.copy_across_layers,
    },
    "swapped halves": {
        "gate and up swapped": order.swap_gate_and_up,
        "gate and up swapped in every layer": order.swap_gate_and_up_everywhere,
        "the experts' gate and up swapped": order.swap_experts_gate_and_up,
        "k and v swapped": order.swap_k_and_v,
        "the halves of a mixer's input swapped": order.swap_mixer_halves,
        "the draft's two inputs swapped": order.swap_draft_inputs,
    },
    "interleaving": {
        "gate and up rows alternating": order.alternate_gate_and_up,
        "q, k and v grouped by KV head": order.group_qkv_by_head,
        "a mixer's input grouped by head": order.group_mixer_by_head,
        "tiled instead of repeated": order.tile_instead_of_repeat,
    },
    "RoPE permutation": {
        "q and k rows permuted": order.permute_rope,
        "only k rows permuted": order.permute_rope_of_k,
        "the rows of a separate q or k permuted": order.permute_rope_unfused,
    },
    "transpose": {
        "a square matrix transposed": order.transpose_square,
        "a matrix transposed, then reshaped to fit": order.transpose_and_reshape,
    },
    "norm offset": {
        "a constant added to one norm": values.offset_norm,
        "1 added to every norm": values.offset_every_norm,
    },
    "arithmetic": {
        "a matrix scaled": values.rescale,
        "-exp left out": values.omit_neg_exp,
        "-exp applied once too often": values.extra_neg_exp,
    },
    "precision: offset": {"a float32 norm rounded to bfloat16": values.narrow_norm},
    "precision: router": {"a float32 router tensor rounded to bfloat16": values.narrow_router},
    "tied head": {
        "a distinct head overwritten by the embedding": values.tie_distinct_head,
        "a different embedding beside a tied head": values.untie_embedding,
        "a head of zeros": values.empty_head,
        "the head left out": values.drop_head,
        "the tying flag flipped": settings.flip_tying,
    },
    "draft head": {
        "the draft given another head": values.replace_draft_head,
        "a draft tensor left out": values.drop_draft_tensor,
    },
    "expert or layer order": {
        "experts sorted as text": order.sort_experts_as_text,
        "two experts exchanged": order.exchange_experts,
        "two layers exchanged": order.exchange_layers,
    },
    "scales: lost": {
        "a scale left out": values.drop_scale,
        "a scale left at 1": values.reset_scale,
        "a scale inverted": values.invert_scale,
        "gate's scales used for up": values.share_scale,
    },
    "scales: blocks": {
        "a wrong block size": settings.infer_block_size,
        "a grid of scales transposed": values.transpose_scale_grid,
    },
    "vocabulary padding": {
        "padding that is not zero": values.dirty_padding,
        "the last real row zeroed": values.zero_last_token,
        "real rows cut": values.cut_vocabulary,
    },
    "TP split": {
        "a fused tensor cut whole": ranks.cut_fused_whole,
        "a tensor cut part by part, as another family's is": ranks.cut_plain_by_parts,
        "every rank given the first slice": ranks.first_slice_everywhere,
        "every rank given the first slice of a bias": ranks.forget_bias,
        "slices in reverse rank order": ranks.reverse_ranks,
    },
    "TP replication": {
        "one rank's copy half empty": ranks.spoil_replica,
        "KV heads dealt round the ranks": ranks.deal_kv_heads,
        "KV heads cut instead of copied": ranks.cut_kv_heads,
    },
    "pipeline stages": {
        "a layer in another stage": placement.move_layer,
        "the final norm in another stage": placement.move_final_norm,
    },
    "expert placement": {
        "two ranks hold each other's expert": placement.exchange_experts_across_ranks,
        "experts dealt round the ranks": placement.deal_experts_in_turn,
        "a spare slot copies the wrong expert": placement.copy_wrong_spare,
    },
    "config: positions": {
        "another RoPE base": settings.default_rope_base,
        "RoPE scaling lost": settings.drop_rope_scaling,
        "the partial rotary factor lost": settings.rotate_whole_head,
        "a window twice as long": settings.widen_window,
    },
    "config: epsilon": {"another norm epsilon": settings.default_epsilon},
    "config: clamp": {"a clamp lost": settings.drop_clamp},
    "config: stale": {"a quantization_config that does not fit the weights": settings.stale_quantization},
    "tokenizer and side files": {
        "the config's stop token changed": settings.change_config_stop_token,
        "a generation stop token lost or changed": settings.change_generation_stop_token,
        "a special token changed": settings.change_special_token,
        "the chat template lost or changed": settings.change_chat_template,
        "a side file left out": settings.lose_side_file,
    },
    "one row": {
        "one row of a matrix zeroed": values.zero_row,
        "one wrong row in one expert": values.reverse_expert_row,
        "a wrong embedding for a token outside the prompt": values.spoil_unused_token,
    },
}

_NEWER_KINDS: dict[str, dict[str, Callable[[Specimen], Damage]]] = {
    "small change": {
        "one last bit flipped": subtle.flip_last_bit,
        "a small low-rank update left out": subtle.leave_update_unmerged,
    },
    "unread tensor": {
        "a draft layer that nothing runs changed": subtle.change_late_layer,
        "a tensor of such a layer left out": subtle.drop_late_tensor,
    },
    "files for the loader": {
        "an old single file beside the shards": loading.leave_old_single_file,
        "the config names other weights": loading.point_at_other_weights,
        "the index left out": loading.lose_index,
        "a byte-order mark in the config": loading.mark_config,
    },
    "side files by meaning": {
        "two tokens' ids exchanged": side_files.exchange_token_ids,
        "a merge lost": side_files.drop_merge,
        "a token put twice before every text": side_files.double_bos,
        "a stray special_tokens_map.json": side_files.stray_special_tokens,
        "a stray added_tokens.json": side_files.stray_added_tokens,
        "padding on the other side": side_files.flip_padding_side,
        "the chat template hidden by an empty file": side_files.hide_template,
        "the generation prompt lost": side_files.lose_generation_prompt,
        "a sampling default changed": side_files.change_sampling,
        "a stray generation_config.json": side_files.stray_generation_config,
        "a preprocessing step switched": side_files.change_preprocessing,
        "a JSON file cut short": side_files.truncate_json,
        "a byte-order mark before JSON": side_files.mark_byte_order,
        "the model's code changed": side_files.change_code,
        "the model's code left out": side_files.lose_code,
    },
    "config: keys": {
        "another model_type": settings.change_model_type,
        "a window added": settings.add_window,
        "a key that only an engine reads": settings.add_engine_key,
        "another dtype": settings.change_dtype,
    },
    "config: quantisation": {
        "a quantised module listed as ignored": settings.ignore_quantized_modules,
        "static and dynamic activations confused": settings.flip_activation_scheme,
    },
}
"""Those that a golden of format 1 was not made to catch."""

FORMAT_1_FAULTS, _NEWER_FAULTS = (
    tuple(Plantable(kind, *entry) for kind, entries in kinds.items() for entry in entries.items())
    for kinds in (_KINDS, _NEWER_KINDS)
)
FAULTS = FORMAT_1_FAULTS + _NEWER_FAULTS


def faults_against_a_trainer(is_merge: bool) -> list[Plantable]:
    """Right merges differ in their last bits, and a right export may lack a generation file or bring its own."""
    lose_another = partial(settings.lose_side_file, but="generation_config.json")
    return [
        replace(fault, damage=lose_another) if fault.damage is settings.lose_side_file else fault
        for fault in FAULTS
        if fault.damage is not (subtle.flip_last_bit if is_merge else side_files.stray_generation_config)
    ]
