"""What a model may need beside its text, picture or sound: a decoder's input, boxes, points, a second text."""

from collections.abc import Iterator

import torch
from torch import Tensor

from weightsmith.reference.programs.program import TOKENS
from weightsmith.reference.seeded import noise
from weightsmith.reference.streaming.intake import Inputs, Intake, ones, scattered

_DECODED, _FEW = 32, 8
_SECOND_TEXTS = ("qformer_input_ids", "protein_input_ids")


def companions(intake: Intake, inputs: Inputs) -> Iterator[Inputs]:
    """Those that reach the most come first."""
    tokens = inputs.get(TOKENS)
    offered = intake.among(**_prompts(intake), **({} if tokens is None else _of_tokens(intake, tokens)))
    offered = {name: values for name, values in offered.items() if name not in inputs}
    needed = {name: values for name, values in offered.items() if name in intake.required}
    masks = (
        [{}]
        if tokens is None or "attention_mask" not in intake.takes
        else [{}, {"attention_mask": ones(*tokens.shape[:2])}]
    )
    for decoded in _decoder_inputs(intake, tokens):
        for others in (offered, needed) if len(needed) < len(offered) else (needed,):
            yield from (decoded | others | mask for mask in masks)


def _decoder_inputs(intake: Intake, tokens: Tensor | None) -> Iterator[Inputs]:
    count = min(_DECODED, intake.count("max_target_positions", default=_DECODED))
    count = count if tokens is None else min(count, tokens.shape[1])
    if "decoder_input_values" in intake.takes:
        yield {"decoder_input_values": noise((1, count, intake.count("num_mel_bins", default=80)))}
    elif "decoder_input_ids" in intake.takes:
        vocabulary = intake.count(
            "decoder_vocab_size", "vocab_size", "tgt_vocab_size", within="decoder|text", default=2
        )
        if (books := intake.count("num_codebooks", "num_channels", within="decoder", default=1)) > 1:
            vocabulary = intake.count("vocab_size", within="decoder", default=vocabulary)
            for shape in ((books, count), (1, count, books)):
                yield {"decoder_input_ids": scattered(vocabulary, *shape)}
        yield {"decoder_input_ids": scattered(vocabulary, 1, count)}
    else:
        yield {}


def _of_tokens(intake: Intake, tokens: Tensor) -> Inputs:
    """One for each token."""
    length = tokens.shape[1]
    corners = scattered(50, 1, length, 2)
    boxes = torch.cat([corners, corners + scattered(13, 1, length, 2)], -1)
    latents = intake.count("latent_query_num", default=0)
    return {
        "bbox": boxes / 100 if intake.setting("bbox_scale") else boxes,  # With a scale, they are shares of the page.
        **({"image_attention_mask": ones(1, length, 1)} if "perceiver_embeddings" in intake.takes else {}),
        "lang_ids": ones(len(tokens)) - 1,
        **({"image_embeds_position_mask": (torch.arange(length)[None] < latents).long()} if latents else {}),
    }


def _prompts(intake: Intake) -> Inputs:
    found = {name: scattered(16, 1, _FEW) for name in _SECOND_TEXTS}
    found |= {"protein_attention_mask": ones(1, _FEW), "dataset_index": ones(1) - 1}
    found |= {"input_points": 16 + 8 * noise((1, 1, 2, 2)), "input_labels": ones(1, 1, 2)}
    found["task_inputs"] = scattered(16, 1, intake.count("task_seq_len", default=_FEW))
    regions = noise((1, _FEW, intake.count("visual_feat_dim", "visual_embedding_dim", default=1)))
    found |= {"visual_feats": regions, "visual_embeds": regions}
    found["visual_pos"] = noise((1, _FEW, intake.count("visual_pos_dim", default=4)))
    found["speaker_embeddings"] = noise((1, intake.count("speaker_embedding_dim", default=1)))
    if width := intake.count("max_action_dim", default=0):  # A policy denoises a chunk of actions.
        chunk = noise((1, intake.count("chunk_size", default=1), width))
        found |= {"state": noise((1, intake.count("max_state_dim", default=width))), "actions": chunk}
    return found
