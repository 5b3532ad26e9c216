# For experts of width M.
format: 1
rules:
  - when: M // ranks % 128 != 0
    warn: >-
      each rank holds experts of width {M // ranks}, which is not a multiple of 128. Some of vLLM's GPU
      kernels pad that width, and would then load the up half at the wrong rows with only a warning
