format: 2
name: ""
switches: {gain_ending: '".weight"', norm_spread: 0.1}
rules:
  - {from: weight, shape: [H], ops: [offset: norm_offset], to: "post_attention_norm{gain_ending}", init: [0, norm_spread]}
