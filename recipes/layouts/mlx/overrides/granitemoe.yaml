format: 2
let: {assumed_base: null, scales_rope: true, output_bits: 8}
