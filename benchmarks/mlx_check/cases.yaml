# Each entry names a case in golden/. With `config`, it stands for random weights under the case's config with those
# keys changed, and transformers gives the logits. `wide` first makes the sizes multiples of 64, so that all is quantised.
# `departs` is a part of the warning that we must give, and mlx-lm's logits must then differ; by less than `within`.
llama: {case: gguf/llama}
llama-256: {case: gguf/llama-256}
llama, as transformers 5 saves it:
  case: gguf/llama-256
  config:
    rope_theta: absent
    tie_word_embeddings: absent
    attention_bias: true
    mlp_bias: true
    rope_parameters: {rope_type: linear, rope_theta: 500, factor: 4.0}
mistral: {case: gguf/mistral}
mistral, with a window: {case: gguf/mistral, config: {sliding_window: 8}, departs: no sliding window}
ministral3:
  case: gguf/mistral
  config:
    architectures: [Ministral3ForCausalLM]
    model_type: ministral3
    rope_parameters:
      {rope_type: yarn, rope_theta: 5000, factor: 4.0, original_max_position_embeddings: 16, llama_4_scaling_beta: 0.1,
       mscale: 1.0, mscale_all_dim: 1.0}
mistral3: {case: gguf/mistral3}
mistral3, over ministral3: {case: gguf/ministral3}
mixtral: {case: gguf/mixtral}
mixtral, with YaRN:
  case: gguf/mixtral
  config: {head_dim: 16, rope_scaling: &yarn {rope_type: yarn, factor: 4.0, original_max_position_embeddings: 16}}
  departs: ignores this model's yarn
smollm3: {case: families/smollm3, wide: true}
granite: {case: gguf/granite}
granitemoe: {case: families/granitemoe, wide: true}
granite4-hybrid: {case: families/granite4-hybrid, wide: true, config: {mamba_d_head: 64}}
granite4-hybrid, without experts:
  case: families/granite4-hybrid
  wide: true
  config: {mamba_d_head: 64, num_local_experts: 0, num_experts_per_tok: 0, shared_intermediate_size: 128}
qwen2: {case: gguf/qwen2}
qwen2-moe: {case: families/qwen2-moe, wide: true}
qwen2-moe, tied: {case: families/qwen2-moe, wide: true, config: {tie_word_embeddings: true}}
qwen2-moe, with normed shares: {case: families/qwen2-moe, wide: true, config: {norm_topk_prob: true}, departs: norm_topk_prob}
qwen2-vl: {case: gguf/qwen2-vl}
qwen2.5-vl: {case: gguf/qwen2.5-vl}
mimo: {case: gguf/mimo}
qwen3: {case: gguf/qwen3}
qwen3, with YaRN: {case: gguf/qwen3-yarn}
qwen3, with an attention_factor:
  case: gguf/qwen3
  config: {rope_scaling: {rope_type: yarn, factor: 4.0, original_max_position_embeddings: 16, attention_factor: 1.5}}
  departs: attention_factor
qwen3, with one mscale:
  case: gguf/qwen3
  config: {rope_scaling: {rope_type: yarn, factor: 4.0, original_max_position_embeddings: 16, mscale: 2.0}}
  departs: mscale
granite, with GELU: {case: gguf/granite, config: {hidden_act: gelu}, departs: computes silu}
qwen3-moe: {case: gguf/qwen3-moe}
qwen3-moe, with YaRN: {case: gguf/qwen3-moe, config: {rope_scaling: *yarn}, departs: ignores this model's yarn}
qwen3-vl: {case: gguf/qwen3-vl}
qwen3-vl-moe: {case: gguf/qwen3-vl-moe}
qwen3-next: {case: gguf/qwen3-next}
qwen3.5: {case: gguf/qwen3.5}
qwen3.5-moe: {case: gguf/qwen3.5-moe}
gemma: {case: families/gemma, wide: true, departs: GELU exactly, within: 0.01}
gemma2: {case: gguf/gemma2, departs: no sliding window}
gemma2, within its window: {case: gguf/gemma2, config: {sliding_window: 4096}}
gemma3-text: {case: gguf/gemma3}
gemma3-text, untied: {case: gguf/gemma3, config: {tie_word_embeddings: false}}
gemma3-text, of another width: {case: gguf/gemma3, config: {hidden_size: 192}, departs: embedding's scale, within: 0.1}
gemma3: {case: gguf/gemma3-vision}
gemma4-text: {case: families/gemma4-text, wide: true, config: {per_layer_config: absent, global_head_dim: 32}}
gemma4-text, with experts and shared keys:
  case: families/gemma4-text
  wide: true
  config:
    per_layer_config: absent
    global_head_dim: 32
    num_hidden_layers: 4
    layer_types: [sliding_attention, full_attention, sliding_attention, full_attention]
    num_kv_shared_layers: 2
    use_double_wide_mlp: true
    attention_k_eq_v: true
    num_global_key_value_heads: 1
    enable_moe_block: true
    num_experts: 4
    top_k_experts: 2
    moe_intermediate_size: 64
phi: {case: gguf/llama-256, config: {architectures: [PhiForCausalLM], model_type: phi, hidden_act: gelu_new, head_dim: absent, tie_word_embeddings: false}}
phi3: {case: gguf/phi3, departs: long_factor}
phi3, unscaled: {case: families/phi3, wide: true}
cohere: {case: families/cohere2, wide: true, config: {architectures: [CohereForCausalLM], model_type: cohere, use_qk_norm: true, head_dim: absent, layer_types: absent, sliding_window: absent}}
cohere2: {case: families/cohere2, wide: true, config: {head_dim: 32, sliding_window_pattern: 2}}
exaone4: {case: families/exaone4, wide: true, config: {head_dim: 32, sliding_window_pattern: LG}}
glm4: {case: families/glm4, wide: true}
glm4-moe: {case: gguf/glm4-moe}
deepseek-v2:
  case: families/deepseek-v2
  wide: true
  config:
    rope_parameters:
      {rope_type: yarn, rope_theta: 5000, factor: 4.0, original_max_position_embeddings: 16, mscale: 0.707,
       mscale_all_dim: 0.707}
deepseek-v3: {case: gguf/deepseek-v3}
deepseek-v3, with wide latents: {case: gguf/deepseek-v3, config: {kv_lora_rank: 64, qk_nope_head_dim: 64, q_lora_rank: null}}
minimax-m2: {case: families/minimax-m2, wide: true, config: {shared_intermediate_size: 0}}
olmo2: {case: families/olmo2, wide: true}
olmo3: {case: families/olmo3, wide: true}
olmo3, with YaRN:
  case: families/olmo3
  wide: true
  config:
    rope_parameters:
      full_attention: {rope_type: yarn, rope_theta: 5000, factor: 4.0, original_max_position_embeddings: 16}
      sliding_attention: {rope_type: default, rope_theta: 5000}
olmoe: {case: families/olmoe, wide: true}
starcoder2: {case: families/starcoder2, wide: true, config: {sliding_window: null}, departs: computes gelu, within: 0.01}
gpt-oss: {case: gguf/gpt-oss, config: {rope_parameters: {rope_type: yarn, rope_theta: 5000, factor: 4.0, original_max_position_embeddings: 16, truncate: true}}}
gpt-oss, as released: {case: families/gpt-oss, wide: true, departs: truncate}
gpt2: {case: families/gpt2, config: {n_embd: 192, n_inner: null, n_ctx: 64, n_positions: 64}}
gpt-neox: {case: families/gpt-neox, config: {hidden_size: 192, intermediate_size: 768}, departs: computes gelu_new, within: 0.01}
lfm2: {case: families/lfm2, wide: true, config: {block_dim: 192}}
mamba2: {case: families/mamba2, wide: true, config: {head_dim: 64, intermediate_size: 384}}
nemotron-h: {case: families/nemotron-h, wide: true}
nemotron-h, with experts: {case: families/nemotron-h-moe, wide: true, config: {moe_latent_size: 64}}
plamo2: {case: gguf/plamo2}
step3p5: {case: gguf/step3p5}
