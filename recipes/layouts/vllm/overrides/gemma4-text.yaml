format: 2
let: {ends_on_every_stage: true, ranks_may_outnumber_experts: true, balances_experts: false}
# Layers that share keys also belong to `cross_decoder`, which sorts first and counts from 0.
held:
  model.layers.{i}: >-
    model.{'layers' if i < first_sharing else 'cross_decoder.decoder_layers'}.{i
    if i < first_sharing else i - first_sharing}
rules:
  - require: enable_moe_block or get(config, "num_experts", null) == null
    why: vLLM builds experts wherever num_experts is set, whatever enable_moe_block says; remove num_experts
  - require: stages == 1 or num_kv_shared_layers == 0
    why: vLLM's stages have not been checked for layers that share keys and values
