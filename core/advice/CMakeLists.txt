weft_layer(advice USES measure)
weft_test_uses(advice project)
