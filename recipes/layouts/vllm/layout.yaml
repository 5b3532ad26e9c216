# The parameters that vLLM holds in memory, which its `sharded_state` loader copies without a change.
format: 2
files: ranks
serve: vllm serve {out} --load-format sharded_state --tensor-parallel-size {ranks}
serve_options:
  --pipeline-parallel-size {stages}: stages > 1
  --enable-expert-parallel: expert_parallel
  --enable-eplb --eplb-config.num_redundant_experts {redundant_experts}: redundant_experts > 0
  --trust-remote-code: with_remote_code
  "# needs {engine_versions}": engine_versions != ""
tensor_parallel: E == 0 or ranks <= E
quantized: {scale_dtype: float32, expert_input_scale: 1}
checked:
  aliceai: vLLM 0.35.0
  llama: vLLM 0.32.0, 0.35.0
  mimo: vLLM 0.32.0, 0.35.0
  mistral: vLLM 0.35.0
  plamo2: vLLM 0.26.0, the last with this model
  qwen2: vLLM 0.35.0
  qwen3: vLLM 0.35.0
  qwen3-moe: vLLM 0.35.0; needs 0.24 or later
  step3p5: vLLM 0.35.0; needs 0.24 or later
# Some models hold their embedding or final norm on every stage, so a family is listed once vLLM has shown its stages.
pipelined: [llama, mimo, mistral, qwen2, qwen3, qwen3-moe, step3p5]
let:
  E: 0 # A family with experts sets it, and `expert_layers` if some layers have none.
  expert_layers: range(L)
  with_remote_code: false
  engine_versions: '""' # It ends the serve line as a comment, so it is not for a family whose warnings add flags.
  # The first layer of each stage, and then L. Spare layers go one each to the stages before the last.
  stage_starts: >-
    [s * (L // stages) + min(max(0, s - (stages - 1 - L % stages)), L % stages) for s in range(stages + 1)]
rules:
  - block: rope
  - {require: stages <= L, why: "{stages} pipeline stages need at least as many layers"}
  - each: {s: range(stages)}
    when: 1 < stages <= L and E > 0
    require: len([i for i in expert_layers if stage_starts[s] <= i < stage_starts[s + 1]]) > 0
    why: vLLM cannot build a stage with no layer of experts, and stage {s} of {stages} would have none; use fewer
  - when: redundant_experts > 0 and E > 0
    rules:
      - {require: ranks > 1, why: vLLM balances experts only over several ranks; add --tp}
      - require: (E + redundant_experts) % ranks == 0
        why: >-
          vLLM needs as many expert slots on each rank, but {E} + {redundant_experts} is no multiple of {ranks};
          --redundant-experts {round_up(E + redundant_experts, ranks) - E} would do
