"""The keys of a GGUF's tokenizer, and the types that the engine takes for them."""

MODEL, PRE = "tokenizer.ggml.model", "tokenizer.ggml.pre"
TOKENS, TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
MERGES, SCORES = "tokenizer.ggml.merges", "tokenizer.ggml.scores"
ADD_BOS, ADD_EOS = "tokenizer.ggml.add_bos_token", "tokenizer.ggml.add_eos_token"
SPACE_PREFIX = "tokenizer.ggml.add_space_prefix"
TEMPLATE = "tokenizer.chat_template"
NAME = "general.name"

TURN_ENDS = ("eos", "eot", "eom")
STOP_ROLES = (*TURN_ENDS, "fim_pad", "fim_rep", "fim_sep")
FORMER_ROLES = {"fim_pre": "prefix", "fim_suf": "suffix", "fim_mid": "middle"}
ROLES = ("bos", "unknown", "seperator", "padding", "mask", *STOP_ROLES, *FORMER_ROLES, *FORMER_ROLES.values())
"""The format itself misspells the third."""


def id_key(role: str) -> str:
    return f"tokenizer.ggml.{role}_token_id"


TYPES_TAKEN: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((MODEL, PRE, TEMPLATE, NAME), ("string",)),
    **dict.fromkeys((TOKENS, MERGES), ("string[]",)),
    **dict.fromkeys((*map(id_key, ROLES), "tokenizer.ggml.token_type_count"), ("u32",)),
    **dict.fromkeys((ADD_BOS, ADD_EOS, SPACE_PREFIX), ("bool",)),
    **dict.fromkeys(("tokenizer.ggml.add_sep_token", "tokenizer.ggml.remove_extra_whitespaces"), ("bool",)),
    TYPES: ("i32[]", "u32[]"),
    SCORES: ("f32[]",),
}
