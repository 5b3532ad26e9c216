format: 1
cases:
  - {name: a family, source: source, recipe: recipe.yaml, plugin: plugin.py, golden: golden.safetensors}
  - {name: a layout, source: ../source, recipe: engine.yaml, plugin: engine.py, golden: ../golden.safetensors, tp: 2}
  - {name: no plugin, converted: source, golden: unbundled.safetensors}
