format: 2
rules:
  - {block: linear, let: {inputs: H, outputs: Q * P}, under: q_proj}
  - {block: linear, let: {inputs: H, outputs: G * P}, under: k_proj}
  - {block: norm, let: {H: P}, under: q_norm}
  - {block: norm, let: {H: P}, under: k_norm}
  - block: attention_output
