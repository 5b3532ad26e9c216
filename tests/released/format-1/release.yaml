format: 1
cases:
  - {name: converted again, source: source, recipe: recipe.yaml, golden: golden.safetensors, tp: 2}
  - {name: as stored, converted: converted, golden: golden.safetensors}
