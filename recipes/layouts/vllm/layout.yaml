# The parameters that vLLM holds in memory, which its `sharded_state` loader copies without a change.
format: 2
files: ranks
follows_published_names: true
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks}
serve_options:
  --pipeline-parallel-size {stages}: stages > 1
  --enable-expert-parallel: expert_parallel
  --enable-eplb --eplb-config.num_redundant_experts {redundant_experts}: redundant_experts > 0
  --trust-remote-code: with_remote_code
  "# needs {engine_versions}": engine_versions != ""
tensor_parallel: E == 0 or ranks <= E or ranks_may_outnumber_experts
quantized: {scale_dtype: float32, expert_input_scale: 1, whole_fused_parts: true}
checked:
  aliceai: vLLM 0.35.0
  bert: vLLM 0.35.0
  cohere: vLLM 0.35.0
  cohere2: vLLM 0.35.0
  deepseek-v2: vLLM 0.35.0
  deepseek-v3: vLLM 0.35.0
  exaone4: vLLM 0.35.0
  falcon: vLLM 0.35.0
  gemma: vLLM 0.35.0 with transformers 5.25.1
  gemma2: vLLM 0.35.0
  gemma3: vLLM 0.35.0
  gemma3-text: vLLM 0.35.0
  gemma4-text: vLLM 0.35.0
  glm4: vLLM 0.35.0
  glm4-moe: vLLM 0.35.0
  gpt-neox: vLLM 0.35.0 with transformers 5.25.1
  gpt-oss: vLLM 0.35.0
  gpt2: vLLM 0.35.0
  granite: vLLM 0.35.0
  granite4-hybrid: vLLM 0.35.0
  granitemoe: vLLM 0.35.0
  lfm2: vLLM 0.35.0
  llama: vLLM 0.32.0, 0.35.0
  llama4-text: vLLM 0.35.0
  mamba2: vLLM 0.35.0
  mimo: vLLM 0.32.0, 0.35.0
  minimax-m2: vLLM 0.35.0
  ministral3: vLLM 0.35.0
  mistral: vLLM 0.35.0
  mistral3: vLLM 0.35.0
  mixtral: vLLM 0.35.0
  modernbert: vLLM 0.35.0
  nemotron-h: vLLM 0.35.0
  olmo2: vLLM 0.35.0 with transformers 5.25.1
  olmo3: vLLM 0.35.0 with transformers 5.25.1
  olmoe: vLLM 0.35.0 with transformers 5.25.1
  opt: vLLM 0.35.0
  phi3: vLLM 0.35.0 with transformers 5.25.1
  plamo2: vLLM 0.26.0, the last with this model
  qwen2: vLLM 0.35.0
  qwen2-moe: vLLM 0.35.0 with transformers 5.25.1
  qwen2-vl: vLLM 0.35.0
  qwen2.5-vl: vLLM 0.35.0
  qwen3: vLLM 0.35.0
  qwen3-moe: vLLM 0.35.0; needs 0.24 or later
  qwen3-next: vLLM 0.35.0
  qwen3-vl: vLLM 0.35.0
  qwen3-vl-moe: vLLM 0.35.0
  qwen3.5: vLLM 0.35.0
  qwen3.5-moe: vLLM 0.35.0
  qwen3.5-moe-text: vLLM 0.35.0
  qwen3.5-text: vLLM 0.35.0
  roberta: vLLM 0.35.0
  roberta-masked-lm: vLLM 0.35.0
  smollm3: vLLM 0.35.0 with transformers 5.25.1
  starcoder2: vLLM 0.35.0 with transformers 5.25.1
  step3p5: vLLM 0.35.0; needs 0.24 or later
  xlm-roberta: vLLM 0.35.0
# Some models hold their embedding or final norm on every stage, so a family is listed once vLLM has shown its stages.
pipelined:
  [cohere, cohere2, deepseek-v2, deepseek-v3, exaone4, falcon, gemma, gemma2, gemma3, gemma3-text, gemma4-text, glm4,
   glm4-moe, gpt-neox, gpt-oss, gpt2, granite, granite4-hybrid, granitemoe, lfm2, llama, llama4-text, mimo, minimax-m2,
   mistral, mistral3, mixtral, nemotron-h, olmo2, olmo3, olmoe, opt, phi3, qwen2, qwen2-moe, qwen2-vl, qwen2.5-vl,
   qwen3, qwen3-moe, qwen3-next, qwen3-vl, qwen3-vl-moe, qwen3.5, qwen3.5-moe, qwen3.5-moe-text, qwen3.5-text, smollm3,
   starcoder2, step3p5]
let:
  E: 0 # A family with experts sets it, and `expert_layers` if some layers have none.
  expert_layers: range(L)
  ranks_may_outnumber_experts: false
  balances_experts: true
  every_stage_needs_experts: true
  ends_on_every_stage: false # The embedding, the final norm and the head.
  first_stage: null if ends_on_every_stage else 0
  last_stage: null if ends_on_every_stage else stages - 1
  with_remote_code: false
  engine_versions: '""' # It ends the serve line as a comment, so it is not for a family whose warnings add flags.
  # The first layer of each stage, and then L. Spare layers go one each to the stages before the last.
  stage_starts: >-
    [s * (L // stages) + min(max(0, s - (stages - 1 - L % stages)), L % stages) for s in range(stages + 1)]
rules:
  - block: rope
  - {require: stages <= L, why: "{stages} pipeline stages need at least as many layers"}
  - each: {s: range(stages)}
    when: 1 < stages <= L and E > 0 and every_stage_needs_experts
    require: len([i for i in expert_layers if stage_starts[s] <= i < stage_starts[s + 1]]) > 0
    why: vLLM cannot build a stage with no layer of experts, and stage {s} of {stages} would have none; use fewer
  - when: redundant_experts > 0 and E > 0
    rules:
      - {require: balances_experts, why: vLLM keeps no spare experts for this model}
      - {require: ranks > 1, why: vLLM balances experts only over several ranks; add --tp}
      - require: (E + redundant_experts) % ranks == 0
        why: >-
          vLLM needs as many expert slots on each rank, but {E} + {redundant_experts} is no multiple of {ranks};
          --redundant-experts {round_up(E + redundant_experts, ranks) - E} would do
