format: 2
let: {tied_under_both_names: true, ranks_may_outnumber_experts: true}
held: {self_attn: attn, embed_tokens: embedding}
rules:
  - {require: attention_bias, why: vLLM's attention for this model always has biases}
  - {require: ranks <= G, why: "vLLM cannot share this model's {G} key heads among {ranks} ranks"}
  - {require: M % (ranks * stages) == 0, why: "vLLM needs intermediate_size to divide by all {ranks * stages} ranks"}
