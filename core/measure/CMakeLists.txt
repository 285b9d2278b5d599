weft_layer(measure USES tuner)
weft_test_uses(measure project)

file(GLOB scripts CONFIGURE_DEPENDS *.py)
weft_embed(weft_measure onnx_runtime_scripts ${CMAKE_CURRENT_SOURCE_DIR} ${scripts})
