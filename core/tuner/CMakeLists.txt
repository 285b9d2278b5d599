weft_layer(tuner USES worker)
