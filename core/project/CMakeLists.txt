weft_layer(project USES tuner passes onnx)
