# What older libraries and trainers save beside a model's weights.
format: 1
rules:
  - drop: ["**.rotary_emb.inv_freq", "**.rotary_emb.original_inv_freq", "**.rotary_emb.*_cached"]
    why: rotary tables are computed from the config
  - drop: ["**.self_attn.masked_bias", "**.causal_mask"]
    why: masks are computed as needed
  - drop: [optimizer.**, optimizer_state_dict.**, optimizer_states.**, lr_scheduler.**, scheduler.**]
    why: training state is not part of the model
