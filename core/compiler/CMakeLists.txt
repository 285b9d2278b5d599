weft_layer(compiler USES onnx passes decoder schedule codegen)
weft_test_uses(compiler project)
