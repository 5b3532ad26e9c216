format: 2
let:
  tied_under_both_names: true # vLLM never ties this head.
  ranks_may_outnumber_experts: true
  balances_experts: false
held: {self_attn: attn, embed_tokens: embedding}
rules:
  - {require: attention_bias, why: vLLM's attention for this model always has biases}
  - {require: ranks <= G, why: "vLLM cannot share this model's {G} key heads among {ranks} ranks"}
  - {require: M % (ranks * stages) == 0, why: "vLLM needs intermediate_size to divide by all {ranks * stages} ranks"}
  - require: not expert_parallel or E % ranks == 0
    why: vLLM's own loader misplaces this model's {E} experts on {ranks} ranks, so their places cannot be confirmed
  - require: quantization == ""
    why: vLLM's layout for this model's quantised weights is not covered; start from plain ones, or use --dequantize
