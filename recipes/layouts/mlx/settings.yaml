# mlx-lm reads config.json by itself, with defaults of its own, and passes over the keys that it does not know.
format: 2
let: {activation: 'get(config, activation_key, usual_activation)'}
rules:
  - require: quantization == "" or "quantization" in config
    why: MLX has another form of quantised weights; add --dequantize, and --quantize to round them again
  - {require: model_dtype != "float64", why: MLX loads no float64; give --dtype}
  - {require: 'get(outer_config, "model_type", null) != null', why: mlx-lm picks its code by the config's model_type}
  - {block: needs, let: {keys: needed_sizes}}
  - {block: needs, let: {keys: needed}}
  - when: head == "unless tied"
    rules:
      - require: get(text, "tie_word_embeddings", tie_word_embeddings) == tie_word_embeddings
        why: mlx-lm ties the head by text_config, and transformers by the outer config. Make the two agree
      - {when: tie_word_embeddings != assumed_tie, state: {tie_word_embeddings: tie_word_embeddings}}
  - when: activation not in activations
    warn: mlx-lm computes {activations[0]} where this config has {activation}, so its logits differ
  - when: window != null and 0 < window < get(config, "max_position_embeddings", window + 1)
    warn: mlx-lm has no sliding window for this model, so its logits differ past {window} tokens
  - {block: rope, when: with_rope}
