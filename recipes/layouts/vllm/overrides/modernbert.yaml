format: 2
let: {with_attention_scales: false}
held: {model.layers: encoder_layer.layers, model: ""}
