# A norm's gain, with any offset added in.
format: 2
switches: {norm_offset: 0, gain_size: H}
rules:
  - {when: norm_offset == 0, from: weight, shape: [gain_size], ops: [cast: float32]}
  - {when: norm_offset != 0, from: weight, shape: [gain_size], ops: [offset: norm_offset]}
