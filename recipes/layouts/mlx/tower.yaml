format: 2
omit: mlx-lm runs the text model alone
