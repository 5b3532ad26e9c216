format: 2
name: decoder.layers.{i}
