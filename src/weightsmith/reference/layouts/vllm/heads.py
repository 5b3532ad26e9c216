"""The embedding and the head. Where the two share memory, vLLM saves the name that sorts first."""

from dataclasses import replace

from weightsmith.checkpoint.config import TEXT_CONFIG
from weightsmith.reference.binding import Binding
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE


def tie_head(binding: Binding, shared: bool) -> None:
    """`shared` says whether this kind of model ties the two at all."""
    held = {w.role: binding.stored[w.name] for w in binding.model.weights.values() if w.name in binding.stored}
    if not {EMBEDDING_ROLE, HEAD_ROLE} <= held.keys():
        return
    embedding, head, way = held[EMBEDDING_ROLE], held[HEAD_ROLE], overrides_for(binding).head
    if way == "as in text_config":
        way = "always tied" if binding.config.used[TEXT_CONFIG].get("tie_word_embeddings") else "never tied"
    if not binding.tied:
        if way in ("always tied", "the embedding"):
            raise UnusableSetting(
                f"{binding.config.config.path}: does not tie the head, and vLLM always takes this model's embedding "
                f"for it, so no such folder can hold {head.parts[0].name}.",
                "tie_word_embeddings",
            )
    elif way == "the embedding":
        binding.put(replace(head, name=embedding.name))
    elif shared and way != "never tied" and embedding.stages == head.stages:
        name = min(embedding.name, head.name)
        binding.put(replace(embedding, name=name))
        binding.put(replace(head, name=name))
    elif embedding.rows == head.rows and {embedding.name, head.name} <= binding.headers.keys():
        binding.copies[head.name] = embedding.name
