weft_layer(onnx USES graph)
