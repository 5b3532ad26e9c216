format: 2
let: {qkv_stays_grouped: true}
held: {gpt_neox: model, embed_out: lm_head}
