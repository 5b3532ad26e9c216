# No tensor: Ministral 3 scales its queries by their position, in steps of the original context.
format: 2
let: {with_mscale: 'get(scaling, "mscale", 0) != 0 and get(scaling, "mscale_all_dim", 0) != 0'}
rules:
  - {require: scaling_type == "yarn", why: llama.cpp takes the step of llama_4_scaling_beta from YaRN's settings}
  - {require: 'not with_mscale or scaling["mscale"] == 1', why: llama.cpp always takes YaRN's mscale as 1}
  - metadata:
      rope.scaling.yarn_log_multiplier: {f32: 'scaling["mscale_all_dim"] if with_mscale else null'}
      attention.temperature_scale: {f32: 'scaling["llama_4_scaling_beta"]'}
