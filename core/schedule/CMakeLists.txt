weft_layer(schedule USES fusion)
