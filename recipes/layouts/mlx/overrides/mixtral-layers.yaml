format: 2
held: {w1: gate_proj, w3: up_proj, w2: down_proj}
