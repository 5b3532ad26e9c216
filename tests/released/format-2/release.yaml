format: 1
cases:
  - name: converted again
    source: source
    recipe: recipe.yaml
    golden: golden.safetensors
    tp: 2
    pp: 2
    ep: true
    redundant_experts: 1
  - {name: as stored, converted: converted, golden: golden.safetensors}
  - {name: a family of one's own, source: source, recipe: family.yaml, golden: golden.safetensors, tp: 2}
  - {name: a layout of one's own, source: source, recipe: pair.yaml, golden: golden.safetensors, tp: 2}
