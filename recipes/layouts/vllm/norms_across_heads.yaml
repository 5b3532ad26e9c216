# One norm over all query heads and one over all key heads. Each rank holds its heads' gains, or all of them.
format: 2
switches: {head_gains_are_whole: false}
rules:
  - when: head_gains_are_whole
    rules:
      - {from: q_norm.weight, shape: [Q * P]}
      - {from: k_norm.weight, shape: [G * P]}
      - require: ranks <= G
        why: vLLM gathers the keys of all ranks for their norm, so each of {ranks} ranks needs key heads of its own
  - when: not head_gains_are_whole
    rules:
      - {from: q_norm.weight, shape: [Q * P], shard: {axis: 0, parts: [units: Q]}}
      - {from: k_norm.weight, shape: [G * P], shard: {axis: 0, parts: [{units: G, replicate: true}]}}
