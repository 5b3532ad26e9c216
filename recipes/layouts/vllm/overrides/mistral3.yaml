format: 2
defaults: {vision_feature_layer: -1}
let:
  feature_layers: vision_feature_layer if first(vision_feature_layer, 0) == [] else [vision_feature_layer]
  used_depth: max([k if k >= 0 else tower_depth + k + 1 for k in feature_layers])
omit:
  tower_layer: {when: t >= used_depth, why: vLLM builds the tower only as far as vision_feature_layer}
