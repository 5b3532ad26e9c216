format: 2
defaults: {rope_theta: 500000}
