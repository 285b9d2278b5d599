weft_layer(support USES runtime)
target_link_libraries(weft_support PUBLIC fmt::fmt)
