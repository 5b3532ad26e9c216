# Forward passes, by name. A run builds the variant NAME-other of tests/engine_variants/variants.yaml.
#   variant   another variant
#   config    changes to it, for what the CPU's kernels demand
#   oracle    changes to the config that transformers alone sees, where vLLM is known to read it differently
#   engine    more arguments for vllm.LLM
#   stand_in  a function of stand_ins.py, which replaces a kernel
#   dtype     if not float32
#   split     vllm, then any of -tpN, -ppN, -ep
#   picture   false, to judge a vision model by text alone
#   damaged   reverse the rows of this tensor in the converted folder; the run must then differ

bert: {}
cohere2: {oracle: {sliding_window: 6}}  # vLLM's window is one token longer.
deepseek-v2: &latent  # The CPU has latent attention for one size. Its rotary kernel gives wrong results here.
  config: {kv_lora_rank: 512, qk_rope_head_dim: 64, head_dim: 64, qk_head_dim: 96}
  engine: &torch-rotary {compilation_config: {custom_ops: [all, -rotary_embedding]}}
deepseek-v2-lite: *latent
deepseek-v3: *latent
exaone4: {}
falcon: {}
falcon-mqa: {}
gemma: {}
gemma2: {}
gemma3: {}
gemma3-text: {}
gemma4-text: {}
glm4: {}
glm4-moe: {}
gpt-neox: {}
gpt-oss: {}
gpt2: {}
granite: {}
granite4-hybrid: {}
granitemoe: {}
lfm2: {engine: *torch-rotary}
llama4-text:
  config: {attention_chunk_size: 128, interleave_moe_layer_step: 2, moe_layers: [1]}
  engine: {override_generation_config: {attn_temperature_tuning: true}}  # vLLM ignores the config's.
mamba2: {}
minimax-m2: {}
mistral3: {}
mixtral: {}
modernbert: {}
nemotron-h: {}
nemotron-h-moe: {stand_in: squared_relu_experts}
olmo2: {}
olmo3: {}
olmoe: {}
opt: {}
phi3: {}
qwen2-moe: {}
qwen2-vl: {}
qwen2.5-vl: {}
qwen3-next: {stand_in: delta_rule}
qwen3-vl: {}
qwen3-vl-moe: {}
qwen3.5: {stand_in: delta_rule}
qwen3.5-moe: {stand_in: delta_rule}
smollm3: {}
starcoder2: {}
xlm-roberta: {}

# vLLM's own delta-rule kernel. Each token takes every expert, or rounding would change the choice.
qwen3-next-bfloat16:
  variant: qwen3-next-other
  dtype: bfloat16
  config: &all-experts
    <<: &wide-delta-net {linear_key_head_dim: 128, linear_value_head_dim: 128}
    num_experts_per_tok: 6
qwen3.5-bfloat16: &qwen-bfloat16
  variant: qwen3.5-other
  dtype: bfloat16
  picture: false  # In bfloat16, vLLM gives NaN with a picture, from the source too.
  config: {text_config: *wide-delta-net}
qwen3.5-moe-bfloat16: {<<: *qwen-bfloat16, variant: qwen3.5-moe-other, config: {text_config: *all-experts}}

# Near twins, and config branches.
cohere: {variant: cohere}
cohere-qk-norm: {variant: cohere-qk-norm}
gemma4-double-wide: {variant: gemma4-double-wide}
gemma4-experts: {variant: gemma4-experts}
gemma4-k-eq-v: {variant: gemma4-k-eq-v}
granite4-no-experts: {variant: granite4-no-experts}
mamba2-two-groups: {variant: mamba2-two-groups}
ministral3:  # vLLM scales queries by this key alone, and transformers by one in rope_parameters.
  variant: ministral3
  config: {text_config: {llama_4_scaling: {beta: 0.1, original_max_position_embeddings: 8}}}
qwen3.5-moe-text: {variant: qwen3.5-moe-text, stand_in: delta_rule}
qwen3.5-text: {variant: qwen3.5-text, stand_in: delta_rule}
roberta: {variant: roberta}

# Two ranks. The first six are pairs whose tensors have equal names and shapes, but different cuts.
phi3-tp2: {variant: phi3-other, split: vllm-tp2}
glm4-tp2: {variant: glm4-other, split: vllm-tp2}
qwen2-vl-tp2: {variant: qwen2-vl-other, split: vllm-tp2}
qwen2.5-vl-tp2: {variant: qwen2.5-vl-other, split: vllm-tp2}
qwen3-next-tp2: {variant: qwen3-next-other, split: vllm-tp2, dtype: bfloat16, config: *all-experts}
qwen3.5-tp2: {<<: *qwen-bfloat16, split: vllm-tp2}
deepseek-v3-tp2: {<<: *latent, variant: deepseek-v3-other, split: vllm-tp2}
gpt-oss-tp2: {variant: gpt-oss-other, split: vllm-tp2}
granite4-hybrid-tp2: {variant: granite4-hybrid-other, split: vllm-tp2}
gemma2-pp2: {variant: gemma2-other, split: vllm-pp2}

# The check must be able to fail.
damaged: {variant: granite-other, damaged: model.layers.1.mlp.gate_up_proj.weight}
damaged-bfloat16:
  variant: qwen3-next-other
  dtype: bfloat16
  config: *all-experts
  damaged: model.layers.1.linear_attn.in_proj_qkvz.weight
