format: 2
defaults: {rms_norm_eps: 1e-5, rope_theta: 1e6, max_window_layers: 80}
let: {architecture: '"qwen2vl"', scaling_types: [default, mrope, linear, yarn], usual_sections: [16, 24, 24]}
rules:
  - {block: rope_sections, let: {interleaves: false}}
  - when: rms_norm_eps > 1e-8
    warn: llama.cpp b9222 takes this model's rms_norm_eps as 0, so its logits differ a little
