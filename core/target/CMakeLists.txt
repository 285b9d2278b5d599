weft_layer(target USES support)
