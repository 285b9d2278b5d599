weft_layer(plan USES schedule codegen simulator)
