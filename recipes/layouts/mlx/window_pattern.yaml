# mlx-lm goes by `pattern`, under which every such layer has full attention, and not by layer_types.
format: 2
let: {kinds: 'get(config, "layer_types", null)'}
rules:
  - {require: pattern <= L, why: "mlx-lm needs a layer of full attention, and takes layer {pattern - 1} for the first"}
  - require: >-
      kinds == null or kinds == ["sliding_attention" if (i + 1) % pattern else "full_attention" for i in range(L)]
    why: mlx-lm ignores layer_types, and gives full attention to one layer in {pattern}; set sliding_window_pattern
