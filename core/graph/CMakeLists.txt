weft_layer(graph HOT USES ir)
