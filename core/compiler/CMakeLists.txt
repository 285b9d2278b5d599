weft_layer(compiler USES onnx passes schedule codegen)
weft_test_uses(compiler project)
