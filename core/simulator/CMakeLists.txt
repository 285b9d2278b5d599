weft_layer(simulator HOT USES ir target)
