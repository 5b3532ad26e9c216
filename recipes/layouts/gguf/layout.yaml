# One GGUF file, as llama.cpp loads it. Each family's override names its `architecture`.
format: 2
files: gguf
serve: llama-cli -m {out}
quantize: llama-quantize {out} {stem}-Q4_K_M.gguf Q4_K_M
only:
  [deepseek-v3, gemma2, gemma3, gemma3-text, glm4-moe, gpt-oss, granite, llama, mimo, mistral, mistral3, mixtral, phi3,
   plamo2, qwen2, qwen2-vl, qwen2.5-vl, qwen3, qwen3-moe, qwen3-next, qwen3-vl, qwen3-vl-moe, qwen3.5, qwen3.5-moe,
   qwen3.5-moe-text, qwen3.5-text, step3p5]
checked:
  deepseek-v3: &engine llama.cpp b9222
  gemma2: *engine
  gemma3: *engine
  gemma3-text: *engine
  glm4-moe: *engine
  gpt-oss: *engine
  granite: *engine
  llama: *engine
  mimo: *engine
  ministral3: *engine
  mistral: *engine
  mistral3: *engine
  mixtral: *engine
  phi3: *engine
  plamo2: *engine
  qwen2: *engine
  qwen2-vl: *engine
  qwen2.5-vl: *engine
  qwen3: *engine
  qwen3-moe: *engine
  qwen3-next: *engine
  qwen3-vl: *engine
  qwen3-vl-moe: *engine
  qwen3.5: *engine
  qwen3.5-moe: *engine
  qwen3.5-moe-text: *engine
  qwen3.5-text: *engine
  step3p5: *engine
# The first that fits reads a file, unless its manifest names a later one. A vision model comes back as its text half:
# on text alone, RoPE by sections is plain RoPE.
families_by_file:
  llama: architecture == "llama" and get(file_keys, "expert_count", 0) == 0
  mixtral: architecture == "llama" and get(file_keys, "expert_count", 0) > 0
  ministral3: architecture == "mistral3" and "attention.temperature_scale" in file_keys
  mistral: >-
    architecture in ["llama", "mistral3"] and get(file_keys, "expert_count", 0) == 0
    and "attention.temperature_scale" not in file_keys
  granite: architecture == "granite"
  qwen2: architecture in ["qwen2", "qwen2vl"]
  qwen3: architecture in ["qwen3", "qwen3vl"]
  qwen3-moe: architecture in ["qwen3moe", "qwen3vlmoe"]
  qwen3-next: architecture == "qwen3next"
  qwen3.5-text: architecture == "qwen35"
  qwen3.5-moe-text: architecture == "qwen35moe"
  gemma2: architecture == "gemma2"
  gemma3-text: architecture == "gemma3"
  phi3: architecture == "phi3"
  deepseek-v3: architecture == "deepseek2" and get(file_keys, "expert_gating_func", 1) == 2
  glm4-moe: architecture == "glm4moe"
  gpt-oss: architecture == "gpt-oss"
  plamo2: architecture == "plamo2"
  step3p5: architecture == "step35"
defaults: {file_keys: null, max_position_embeddings: 32768, rms_norm_eps: 1e-6, rope_theta: 10000}
let:
  E: 0 # A family with experts sets it, and `expert_layers` if some layers have none.
  expert_layers: range(L)
  own_config: get(outer_config, "text_config", outer_config) # As the file spells it.
  scaling: get(config, "rope_scaling", null)
  scaling_type: get(scaling, "rope_type", "default")
  original_context: >-
    get(config, "original_max_position_embeddings",
    get(scaling, "original_max_position_embeddings", max_position_embeddings))
  rope_base: rope_theta
  rotated: P
  key_size: P
  # For reading a file.
  file_drafts: get(file_keys, "nextn_predict_layers", 0)
  file_layers: get(file_keys, "block_count", 0) - file_drafts
  file_head_size: get(file_keys, "attention.key_length", H // Q)
  file_rotated: get(file_keys, "rope.dimension_count", file_head_size)
  file_factor: get(file_keys, "rope.scaling.factor", get(file_keys, "rope.scale_linear", 0))
  file_ramp: >-
    rope_ramp(file_values["rope_freqs.weight"], get(file_keys, "rope.freq_base", 10000), file_rotated)
    if "rope_freqs.weight" in file_values else null
  file_scaling: >-
    "llama3" if file_ramp != null else "none" if file_factor == 0 else get(file_keys, "rope.scaling.type", "linear")
rules:
  - {block: limits, when: not backwards}
  - block: settings
  - block: rope
  - drop: "blk.{i}.**"
    where: L <= i < L + get(config, "num_nextn_predict_layers", get(config, "mtp_num_hidden_layers", 0))
    side: to
    why: draft layers are not read from GGUF
