# The draft model that vLLM loads beside the main one, for speculative decoding.
format: 2
extends: vllm
needs: [drafts]
checked:
  deepseek-v3: vLLM 0.35.0
  glm4-moe: vLLM 0.35.0
  mimo: vLLM 0.32.0, 0.35.0
  qwen3-next: vLLM 0.35.0
  qwen3.5: vLLM 0.35.0
  qwen3.5-moe: vLLM 0.35.0
  qwen3.5-moe-text: vLLM 0.35.0
  qwen3.5-text: vLLM 0.35.0
  step3p5: vLLM 0.35.0
partial: true
serve: >-
  vllm serve MAIN_FOLDER --load-format sharded_state --tensor-parallel-size {ranks}
  --speculative-config.method mtp --speculative-config.num_speculative_tokens 1 --speculative-config.model {out}
let: {tied_under_both_names: true, drafts: num_nextn_predict_layers}
rules:
  - {require: drafts > 0, why: this model has no draft head}
  - {require: E > 0 or not expert_parallel, why: "--ep deals experts out to the ranks, and this model has none"}
