format: 2
held: {model.layers: encoder_layer.layers, model: ""}
