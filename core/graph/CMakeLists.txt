weft_layer(graph USES ir)
