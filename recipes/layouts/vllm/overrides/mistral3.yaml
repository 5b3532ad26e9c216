format: 2
let: {used_depth: "max([k if k >= 0 else tower_depth + k + 1 for k in feature_layers])"}
omit:
  tower_layer: {when: t >= used_depth, why: vLLM builds the tower only as far as vision_feature_layer}
rules:
  - {require: len(feature_layers) == 1, why: vLLM's projector takes the states of one vision_feature_layer only}
