#pragma once

#include <string>

#include "export/shipped/types.h"

// The C interface of an exported library, apart from its name. It is compiled once with the runtime; the file made
// from templates/library.cpp.in defines `images`, and forwards each NAME_function to the one here.

namespace weft::shipped {

struct KernelImage {
  const char* begin;  ///< Of a cubin.
  const char* end;
  void (*entry)();  ///< Of a CPU kernel.
};

/// The model, compiled for one target.
struct Image {
  const char* name;
  const char* target;  ///< "cuda:sm_90".
  const char* architecture;
  const char* plan_begin;
  const char* plan_end;
  const KernelImage* kernels;
  uint64_t weights_checksum;
};

extern const Image images[];  // NOLINT(modernize-avoid-c-arrays): the preferred first.
extern const size_t image_count;

/// The first that this machine runs, or the one that WEFT_TARGET names.
const Image& image();
/// For NAME.weights: NAME.ARCHITECTURE.weights, if there are several images.
std::string weights_file(std::string path);

struct ModelHandle;
struct Context;
struct Batch;

int32_t interface_version();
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

const weft_decoder* decoder();
weft_status batch_create(const ModelHandle* model, int64_t max_cache_bytes, Batch** batch);
void batch_destroy(Batch* batch);
weft_status batch_cache_bytes(Batch* batch, int64_t* bytes);
weft_status sequence_open(Batch* batch, const weft_sampling* sampling, int32_t* sequence);
weft_status sequence_close(Batch* batch, int32_t sequence);
weft_status sequence_encode(Batch* batch, int32_t sequence, const void* source, size_t count);
weft_status sequence_append(Batch* batch, int32_t sequence, const int32_t* tokens, size_t count);
weft_status sequence_rewind(Batch* batch, int32_t sequence, int64_t length);
weft_status sequence_tokens(Batch* batch, int32_t sequence, const int32_t** tokens, size_t* count);
weft_status sequence_prefill(Batch* batch, int32_t sequence, int64_t most, float* logits, int64_t* count);
weft_status step(Batch* batch, const int32_t* sequences, size_t count, weft_token* tokens, float* logits);
weft_status generate(Batch* batch, const int32_t* sequences, size_t count, weft_receiver receiver, void* user);

}  // namespace weft::shipped
