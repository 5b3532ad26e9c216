# The model of model.py, with the mixer's two projections joined for one product.
format: 2
architectures: [Averager]
from: hf
to: fused
rules:
  - {each: {table: [embed, head]}, from: "{table}.weight", shape: [vocab_size, width]}
  - {from: norm.weight, shape: [width]}
  - each: {i: range(depth)}
    under: layers.{i}
    rules:
      - {each: {n: [1, 2]}, from: "norm{n}.weight", shape: [width]}
      - {from: {keep.weight: [width, width], value.weight: [width, width]}, concat: 0, to: mix.weight}
      - {from: up.weight, shape: [inner, width]}
      - {from: down.weight, shape: [width, inner]}
