# A model as torchtitan 0.2 trains it. Its blocks are written towards hf.
format: 2
to: hf
only: [llama] # Its other models turn RoPE in other ways.
checked: {llama: the names in torchtitan 0.2.2; transformers 5.27.1}
serve: vllm serve {out}
rules:
  - {drop: freqs_cis, why: rotary tables are computed from the config}
