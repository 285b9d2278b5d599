weft_layer(simulator HOT USES ir target)
weft_test_uses(simulator script)
