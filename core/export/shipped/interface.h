#pragma once

#include "export/shipped/types.h"

// The C interface of an exported library, apart from its name. It is compiled once with the runtime; the file made
// from templates/library.cpp.in defines `image`, and forwards each NAME_function to the one here.

namespace weft::shipped {

struct KernelImage {
  const char* begin;  ///< Of a cubin.
  const char* end;
  void (*entry)();  ///< Of a CPU kernel.
};

struct Image {
  const char* name;
  const char* plan_begin;
  const char* plan_end;
  const KernelImage* kernels;
  uint64_t weights_checksum;
};

extern const Image image;

struct ModelHandle;
struct Context;

const char* last_error();
const char* device();
size_t input_count();
size_t output_count();
const weft_port* input(size_t index);
const weft_port* output(size_t index);
weft_status output_shape(const weft_tensor* inputs, size_t count, size_t index, int64_t* shape);
weft_status model_create(const weft_options* options, ModelHandle** model);
void model_destroy(ModelHandle* model);
weft_status context_create(const ModelHandle* model, Context** context);
void context_destroy(Context* context);
weft_status run(Context* context, const weft_tensor* inputs, size_t inputs_given, const weft_tensor* outputs,
                size_t outputs_given, void* stream);

}  // namespace weft::shipped
