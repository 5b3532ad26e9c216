format: 2
name: ""
let: {width: H, fused_key: '"self_attention.linear_qkv.layer_norm_weight"', own_key: '"input_layernorm.weight"'}
rules: [block: fusable_gain]
