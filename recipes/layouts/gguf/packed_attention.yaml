# Attention that is published with all of q, then k, then v in one tensor. It stays so.
format: 2
name: ""
rules:
  - {from: qkv_proj.weight, shape: [(Q + 2 * G) * P, H], to: attn_qkv.weight}
  - {from: o_proj.weight, shape: [H, Q * P], to: attn_output.weight}
