# The released configs leave most sizes out. mlx-lm's wrapper has transformers' defaults for the heads.
format: 2
let: {needed_sizes: [hidden_size, num_hidden_layers], needed: [intermediate_size, sliding_window]}
rules:
  - {when: vocab_size != 262208, state: {vocab_size: vocab_size}, outer: true}
  - {drop: [vision_tower.**, model.vision_tower.**], why: mlx-lm runs the text model alone} # In any spelling.
