weft_layer(codegen USES ir target)
