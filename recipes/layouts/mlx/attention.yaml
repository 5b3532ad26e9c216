format: 2
switches: {query_rows: Q * P, with_qkv_bias: false, with_head_norms: false}
rules:
  - {block: linear, let: {inputs: H, outputs: query_rows, with_bias: with_qkv_bias}, under: q_proj}
  - {block: linear, let: &keys {inputs: H, outputs: G * P, with_bias: with_qkv_bias}, under: k_proj}
  - {block: linear, let: *keys, under: v_proj}
  - {block: norm, when: with_head_norms, let: {H: P}, under: q_norm}
  - {block: norm, when: with_head_norms, let: {H: P}, under: k_norm}
  - block: attention_output
