weft_layer(measure USES tuner)
weft_test_uses(measure project)

weft_embed(weft_measure onnx_runtime_script ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/time_onnx_runtime.py)
