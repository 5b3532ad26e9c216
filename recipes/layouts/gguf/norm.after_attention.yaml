format: 2
name: ""
switches: {gain_ending: '".weight"'}
rules:
  - {from: weight, shape: [H], ops: [offset: norm_offset], to: "post_attention_norm{gain_ending}"}
