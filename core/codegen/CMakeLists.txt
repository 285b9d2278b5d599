weft_layer(codegen USES ir target)

file(GLOB helpers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/resources/codegen/*.inc)
weft_embed(weft_codegen codegen_helpers ${PROJECT_SOURCE_DIR}/resources/codegen ${helpers})
weft_test_uses(codegen worker)
