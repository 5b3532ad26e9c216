format: 2
name: layers.{i}
