format: 2
defaults: {attention_multiplier: 1, embedding_multiplier: 1, residual_multiplier: 1, logits_scaling: 1}
let: {architecture: '"granite"', with_head_size: false}
config_from_file: {model_type: '"granite"'}
rules:
  - require: 0 not in [attention_multiplier, embedding_multiplier, residual_multiplier, logits_scaling]
    why: llama.cpp takes a multiplier of 0 as none at all
  - metadata:
      attention.scale: {f32: attention_multiplier, absent: P ** -0.5}
      embedding_scale: {f32: embedding_multiplier, absent: 1}
      residual_scale: {f32: residual_multiplier, absent: 1}
      logit_scale: {f32: logits_scaling}
