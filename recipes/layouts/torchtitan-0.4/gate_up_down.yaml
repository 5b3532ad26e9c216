format: 2
rules:
  - {from: w13.weight, shape: [2, I, H], unstack: {k: 2}, to: "{'up' if k else 'gate'}_proj.weight"}
  - {from: w2.weight, shape: [H, I], to: down_proj.weight}
