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
int32_t output_is_found(size_t index);
weft_status run_into(Context* context, const weft_tensor* inputs, size_t inputs_given, weft_result* outputs,
                     size_t outputs_given, void* stream);
weft_status fetch(Context* context, size_t index, const weft_result* output, void* stream);
weft_status set_limits(Context* context, int64_t bytes, int64_t iterations);
weft_status seed(Context* context, uint64_t value);
void cancel(Context* context);

}  // namespace weft::shipped
