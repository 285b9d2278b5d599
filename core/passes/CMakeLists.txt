weft_layer(passes USES graph)
