# Joins the main model's state with the next token's embedding.
format: 2
rules:
  - {from: weight, shape: [H, 2 * H]}
