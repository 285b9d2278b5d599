weft_layer(runtime HOT LIBRARIES ${CMAKE_DL_LIBS})
