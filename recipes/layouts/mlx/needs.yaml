# `keys` are those for which mlx-lm has no default, or another than transformers.
format: 2
rules:
  - {each: {key: keys}, require: key in text, why: "mlx-lm needs {key} written out in the config"}
