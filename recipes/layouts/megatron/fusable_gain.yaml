# Transformer Engine may hold a norm inside the projection that it feeds.
format: 2
rules:
  - forms:
      fused: [{block: gain, let: {key: fused_key}}]
      apart: [{block: gain, let: {key: own_key}}]
