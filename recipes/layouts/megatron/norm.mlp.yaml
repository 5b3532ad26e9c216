format: 2
name: ""
let: {width: H, fused_key: '"mlp.linear_fc1.layer_norm_weight"', own_key: '"pre_mlp_layernorm.weight"'}
rules: [block: fusable_gain]
