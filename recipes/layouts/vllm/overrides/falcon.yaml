format: 2
let: {ends_on_every_stage: true}
rules:
  - {require: I == 4 * H, why: "vLLM's Falcon has an MLP of 4 times hidden_size, whatever ffn_hidden_size says"}
  - when: get(config, "activation", "gelu") != "gelu"
    warn: vLLM's Falcon uses GELU whatever `activation` says, so its logits differ
