weft_layer(script USES ir target)
