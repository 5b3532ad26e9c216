# E routed experts of width M, around the block that says how they are published: `separate_experts`,
# `fused_experts` or `packed_experts`, or `forms` of these.
format: 2
place: {experts: 0}
quantized:
  joint_expert_inputs: true
  finest_expert_block: {fp8: 32}
let:
  width_per_rank: M if expert_parallel else M // ranks
rules:
  - when: width_per_rank % 128 != 0 and not quantized_experts
    warn: >-
      an expert's width per rank is {width_per_rank}, not a multiple of 128. On a GPU, serve it with --moe-backend
      triton: some other kernels pad it, and would load the up half at the wrong rows with only a warning
    serve: --moe-backend triton
