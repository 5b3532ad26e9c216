format: 2
defaults: {rms_norm_eps: 1e-5, rope_theta: 1e6, max_window_layers: 80}
let: {architecture: '"qwen2vl"', scaling_types: [default, mrope, linear, yarn], usual_sections: [16, 24, 24]}
rules: [block: rope_sections]
