format: 1
architectures: [MiMoForCausalLM]
from: hf
to: vllm-mtp
checked: vLLM 0.32.0, 0.35.0
files: ranks
partial: true
serve: >-
  vllm serve MAIN_FOLDER --load-format sharded_state --tensor-parallel-size {ranks} --trust-remote-code
  --speculative-config.method mtp --speculative-config.num_speculative_tokens 1 --speculative-config.model {out}
tensor_parallel: true
quantized: {scale_dtype: float32, expert_input_scale: 1}
defaults:
  vocab_size: 151936
  hidden_size: 4096
  intermediate_size: 22016
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: num_attention_heads if "num_key_value_heads" in config else 32
  head_dim: hidden_size // num_attention_heads
  num_nextn_predict_layers: 0
  tie_word_embeddings: false
let:
  H: hidden_size
  I: intermediate_size
  Q: num_attention_heads
  G: num_key_value_heads
  P: head_dim
  with_qkv_bias: true
rules:
  - include: pieces/mimo_limits.yaml
  - {require: num_nextn_predict_layers > 0, why: this model has no draft head}
  - {when: not tie_word_embeddings, include: pieces/vllm_vocabulary.yaml}
  # The draft holds both names even when the main model ties them.
  - when: tie_word_embeddings
    forms:
      tied_as_embedding:
        - from: model.embed_tokens.weight
          shape: [vocab_size, H]
          ops: &padded [pad: ["round_up(vocab_size, 64)", H]]
          to: &both [model.embed_tokens.weight, lm_head.weight]
          shard: 0
        - {drop: lm_head.weight, equals: model.embed_tokens.weight, why: tie_word_embeddings is true}
      tied_as_head:
        - {from: lm_head.weight, shape: [vocab_size, H], ops: *padded, to: *both, shard: 0}
  - each: {j: range(num_nextn_predict_layers)}
    under:
      from: model.mtp_layers.{j}
      to: model.mtp_layers.{num_hidden_layers + j}
    rules:
      - {each: {input: [token, hidden, final]}, from: "{input}_layernorm.weight", shape: [H]}
      - {from: input_proj.weight, shape: [H, 2 * H]}
      - {under: {to: mtp_block}, include: pieces/dense_layer.yaml}
  - drop: [model.layers.**, model.norm.weight]
    why: the main model is written by --to vllm
  - include: pieces/leftovers.yaml
