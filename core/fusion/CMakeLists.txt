weft_layer(fusion USES graph script)
