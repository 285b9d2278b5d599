weft_layer(export USES plan)
