find_library(XXHASH_LIBRARY xxhash REQUIRED)
weft_layer(support USES runtime LIBRARIES ${XXHASH_LIBRARY})
target_link_libraries(weft_support PUBLIC fmt::fmt)
