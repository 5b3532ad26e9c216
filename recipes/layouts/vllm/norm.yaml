# A gain of width H, used as norm_offset + weight. vLLM adds the offset as it runs, unless `fold_norm_offsets`.
format: 2
switches: {norm_offset: 0, norm_spread: 0.1, fold_norm_offsets: false, with_norm_bias: false}
rules:
  - {when: not fold_norm_offsets, from: weight, shape: [H], init: [0 if norm_offset else 1, norm_spread]}
  - {when: fold_norm_offsets, from: weight, shape: [H], ops: [offset: norm_offset], init: [0, norm_spread]}
  - {when: with_norm_bias, from: bias, shape: [H], init: [0, 0.1]}
