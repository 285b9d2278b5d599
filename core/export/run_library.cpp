#include <algorithm>

#include "export/library.h"
#include "export/shipped/interface.h"
#include "export/trial.h"
#include "runtime/error.h"
#include "runtime/shared_library.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::exporting {
namespace {

/// A loaded library. Its functions have the types of those in shipped/interface.h, to which they forward.
class Library {
 public:
  Library(const std::string& path, std::string name) : library_(canonical_path(path)), name_(std::move(name)) {}

  template <class Function>
  Function* find(const char* function) const {
    void* address = library_.find(name_ + "_" + function);
    if (address == nullptr) fail(ErrorKind::failed, "the library has no function {}_{}", name_, function);
    return reinterpret_cast<Function*>(address);
  }

  void check(weft_status status) const {
    if (status == WEFT_OK) return;
    throw runtime::Error(static_cast<runtime::Status>(status), find<decltype(shipped::last_error)>("last_error")());
  }

 private:
  runtime::SharedLibrary library_;
  std::string name_;
};

std::vector<weft_tensor> tensors_of(const std::vector<graph::Array>& arrays) {
  std::vector<weft_tensor> tensors;
  for (const graph::Array& array : arrays) {
    tensors.push_back({const_cast<std::byte*>(array.bytes().data()), array.shape().data(),
                       static_cast<int32_t>(array.shape().size()), static_cast<weft_type>(array.type()), WEFT_HOST});
  }
  return tensors;
}

#define WEFT_FUNCTION(function) library.find<decltype(shipped::function)>(#function)

std::vector<graph::Array> try_decoder(const Library& library, const shipped::ModelHandle* model,
                                      const std::vector<graph::Array>& inputs) {
  shipped::Batch* batch = nullptr;
  library.check(WEFT_FUNCTION(batch_create)(model, 0, &batch));
  const std::shared_ptr<shipped::Batch> owned(batch, WEFT_FUNCTION(batch_destroy));
  const auto open = [&] {
    const weft_sampling greedy = WEFT_SAMPLING_INIT;
    int32_t sequence = 0;
    library.check(WEFT_FUNCTION(sequence_open)(batch, &greedy, &sequence));
    return sequence;
  };
  const auto encode = [&](int32_t sequence, const graph::Array& source) {
    library.check(WEFT_FUNCTION(sequence_encode)(batch, sequence, source.bytes().data(), source.size()));
  };
  const auto extend = [&](int32_t sequence, int64_t kept, std::span<const int32_t> tokens) {
    library.check(WEFT_FUNCTION(sequence_rewind)(batch, sequence, kept));
    library.check(WEFT_FUNCTION(sequence_append)(batch, sequence, tokens.data(), tokens.size()));
  };
  const auto step = [&](std::span<const int32_t> sequences, float* logits) {
    std::vector<weft_token> results(sequences.size());
    library.check(WEFT_FUNCTION(step)(batch, sequences.data(), sequences.size(), results.data(), logits));
    std::vector<int32_t> tokens(results.size());
    std::ranges::transform(results, tokens.begin(), &weft_token::token);
    return tokens;
  };
  return run_trial({WEFT_FUNCTION(decoder)()->vocabulary, open, encode, extend, step}, inputs);
}

}  // namespace

std::vector<graph::Array> run_library(const std::string& library_path, const std::string& name,
                                      const std::string& weights_path, const std::vector<graph::Array>& inputs,
                                      int gpu) {
  const Library library(library_path, name);
  weft_options options = WEFT_OPTIONS_INIT;
  options.weights_path = weights_path.c_str();
  options.device = gpu;
  shipped::ModelHandle* model = nullptr;
  library.check(WEFT_FUNCTION(model_create)(&options, &model));
  const std::shared_ptr<shipped::ModelHandle> owned_model(model, WEFT_FUNCTION(model_destroy));
  if (WEFT_FUNCTION(interface_version)() >= 3 && WEFT_FUNCTION(decoder)() != nullptr)
    return try_decoder(library, model, inputs);
  shipped::Context* context = nullptr;
  library.check(WEFT_FUNCTION(context_create)(model, &context));
  const std::shared_ptr<shipped::Context> owned_context(context, WEFT_FUNCTION(context_destroy));

  const std::vector<weft_tensor> given = tensors_of(inputs);
  // With no room for any output, the run tells their shapes and holds them.
  std::vector<std::vector<int64_t>> shapes(WEFT_FUNCTION(output_count)());
  std::vector<weft_result> results(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    shapes[i].resize(WEFT_FUNCTION(output)(i)->rank);
    results[i].shape = shapes[i].data();
  }
  const weft_status status =
      WEFT_FUNCTION(run_into)(context, given.data(), given.size(), results.data(), results.size(), nullptr);
  if (status != WEFT_TOO_SMALL) library.check(status);
  std::vector<graph::Array> outputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const std::span bytes =
        outputs.emplace_back(static_cast<DType>(WEFT_FUNCTION(output)(i)->type), shapes[i]).mutable_bytes();
    const weft_result room = {.data = bytes.data(), .capacity = bytes.size()};
    if (!bytes.empty()) library.check(WEFT_FUNCTION(fetch)(context, i, &room, nullptr));
  }
  return outputs;
}

}  // namespace weft::exporting
