weft_layer(report USES project)
