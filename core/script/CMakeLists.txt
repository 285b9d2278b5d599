weft_layer(script USES ir target)

set(folder ${PROJECT_SOURCE_DIR}/resources/kernels)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${folder}/*.weft)
weft_embed(weft_script built_in_kernels ${folder} ${kernels})
