weft_layer(schedule USES fusion)
weft_test_uses(schedule passes plan)
