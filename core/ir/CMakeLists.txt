weft_layer(ir USES support)
