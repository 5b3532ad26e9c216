format: 2
rules:
  - {block: linear, let: {inputs: H, outputs: Q * P}, under: q_proj}
  - {block: norm, let: {H: P}, under: q_norm}
  - {drop: [k_proj.*, v_proj.*, k_norm.weight], why: this layer reads an earlier layer's keys and values}
  - block: attention_output
