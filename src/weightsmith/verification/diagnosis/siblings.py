"""What a weight's published name says of its place. Plugins and transformers give their weights no roles."""

from collections.abc import Collection
from dataclasses import replace

from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.diagnosis.permutations import short_name

_FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
_HEAD_COUNTS = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads", "v_proj": "num_key_value_heads"}


def fused_elsewhere(subject: Subject, weight: Weight) -> tuple[Weight, ...]:
    """The weights, with this one, that have a tensor each here and share one in most trainers; or none."""
    own, held = short_name(weight), subject.binding.stored
    before, _, after = weight.name.rpartition(own)
    names = [before + member + after for members in _FUSED if own in members for member in members]
    if not all(name in held and len(held[name].parts) == 1 and name not in subject.unreadable for name in names):
        return ()
    parts = tuple(held[name].parts[0] for name in names)
    return parts if all((part.shape[1:], part.experts) == (weight.shape[1:], weight.experts) for part in parts) else ()


def with_heads(subject: Subject, weight: Weight) -> Weight:
    """Where the model does not declare the heads of a projection, they are as the usual config keys count them."""
    own, used = short_name(weight), subject.binding.config.used
    if weight.heads or weight.component or own not in _HEAD_COUNTS:
        return weight
    heads = used.get(_HEAD_COUNTS[own]) or used.get(_HEAD_COUNTS["q_proj"])
    if not isinstance(heads, int) or heads < 1 or weight.rows % (2 * heads):
        return weight
    return replace(weight, heads=heads, rotary=0 if own == "v_proj" else weight.rows // heads)


def head_counts(subject: Subject, weight: Weight) -> Collection[int]:
    """Those of the queries and keys in its block: a RoPE permutation may have been given the other one."""
    block = subject.block_of(weight)
    return {each.heads for own in (block.weights if block else ()) if (each := with_heads(subject, own)).rotary}
