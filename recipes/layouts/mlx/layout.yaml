# The parameters of mlx-lm's models, as `mlx_lm.convert` saves them.
format: 2
files: mlx
follows_published_names: true
serve: mlx_lm.generate --model {out} --prompt Hello
serve_options:
  --trust-remote-code: with_remote_code
only:
  [cohere, cohere2, deepseek-v2, deepseek-v3, exaone4, gemma, gemma2, gemma3, gemma3-text, gemma4-text, glm4, glm4-moe,
   gpt-neox, gpt-oss, gpt2, granite, granite4-hybrid, granitemoe, lfm2, llama, mamba2, mimo, minimax-m2, ministral3,
   mistral, mistral3, mixtral, nemotron-h, olmo2, olmo3, olmoe, phi, phi3, plamo2, qwen2, qwen2-moe, qwen2-vl,
   qwen2.5-vl, qwen3, qwen3-moe, qwen3-next, qwen3-vl, qwen3-vl-moe, qwen3.5, qwen3.5-moe, smollm3, starcoder2, step3p5]
checked:
  cohere: &engine mlx-lm 0.32.2
  cohere2: *engine
  deepseek-v2: *engine
  deepseek-v3: *engine
  exaone4: *engine
  gemma: *engine
  gemma2: *engine
  gemma3: *engine
  gemma3-text: *engine
  gemma4-text: *engine
  glm4: *engine
  glm4-moe: *engine
  gpt-neox: *engine
  gpt-oss: *engine
  gpt2: *engine
  granite: *engine
  granite4-hybrid: *engine
  granitemoe: *engine
  lfm2: *engine
  llama: *engine
  mamba2: *engine
  mimo: *engine
  minimax-m2: *engine
  ministral3: *engine
  mistral: *engine
  mistral3: *engine
  mixtral: *engine
  nemotron-h: *engine
  olmo2: *engine
  olmo3: *engine
  olmoe: *engine
  phi: *engine
  phi3: *engine
  plamo2: *engine
  qwen2: *engine
  qwen2-moe: *engine
  qwen2-vl: *engine
  qwen2.5-vl: *engine
  qwen3: *engine
  qwen3-moe: *engine
  qwen3-next: *engine
  qwen3-vl: *engine
  qwen3-vl-moe: *engine
  qwen3.5: *engine
  qwen3.5-moe: *engine
  smollm3: *engine
  starcoder2: *engine
  step3p5: *engine
defaults: {rope_theta: 10000, partial_rotary_factor: 1}
# What mlx-lm's code for a model does. Each family's override says where it differs.
let:
  text: get(outer_config, "text_config", outer_config) # The part of the config that it reads.
  # Keys for which it has no default, or another than transformers.
  needed_sizes: [vocab_size, hidden_size, num_hidden_layers, num_attention_heads]
  needed: []
  # Its defaults for keys that are written out where they must be; null if it has none.
  assumed_tie: false
  assumed_base: 10000
  assumed_share: 0 # Of a head that RoPE turns; 0 if it reads no partial_rotary_factor.
  rotary_share: partial_rotary_factor
  head: '"unless tied"' # When it has one: also "always", "never" and "if stored".
  attention_biases: false # null if it follows the config.
  reads_head_dim: false
  folds_norm_offset: false
  with_remote_code: false # For the tokenizer.
  window: null # One that it ignores.
  with_rope: true
  reads_rope_parameters: false
  scales_rope: false
  rope_kinds: [default, linear, dynamic, llama3, yarn, longrope, mrope]
  activation_key: '"hidden_act"'
  activations: [silu] # The names of the one that it computes.
  usual_activation: activations[0]
  # Under --quantize: true for the bits that are asked for, a number, or false for a module that stays plain.
  router_bits: true
  output_bits: true # Of the head, and of the projections out of attention and MLPs.
rules:
  - {block: settings, when: not backwards}
  - drop: [vision_tower.**, multi_modal_projector.**]
    side: to
    why: mlx-lm runs the text model alone
