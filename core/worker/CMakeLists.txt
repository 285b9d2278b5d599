weft_layer(worker USES export)
