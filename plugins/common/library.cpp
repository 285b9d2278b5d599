#include "common/library.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "support/file.h"

namespace weft::plugin {

Library::Library(const std::string& folder, const std::string& name)
    : file_(folder + "/lib" + name + ".so"), name_(name) {
  WEFT_LIBRARY_FUNCTION(*this, input);
  WEFT_LIBRARY_FUNCTION(*this, output);
  while (const weft_port* port = input(inputs.size())) inputs.push_back(port);
  while (const weft_port* port = output(outputs.size())) outputs.push_back(port);
  if (outputs.empty() && decoder() == nullptr) check(WEFT_INTERNAL);
  const nlohmann::json options = nlohmann::json::parse(read_file(folder + "/" + name + ".json")).at("options");
  for (const weft_port* port : inputs)
    rows_.push_back(std::stoll(options.value("rows " + std::string(name_of(*port)), "0")));
}

void Library::check_indices(std::span<const weft_tensor> tensors) const {
  for (size_t i = 0; i < rows_.size(); ++i) {
    const weft_tensor& tensor = tensors[i];
    if (rows_[i] == 0 || tensor.memory != WEFT_HOST || tensor.type != inputs[i]->type) continue;
    const int64_t count = element_count({tensor.shape, static_cast<size_t>(tensor.rank)});
    for (int64_t at = 0; at < count; ++at) {
      const int64_t index = tensor.type == WEFT_INT32 ? static_cast<const int32_t*>(tensor.data)[at]
                                                      : static_cast<const int64_t*>(tensor.data)[at];
      if (index >= -rows_[i] && index < rows_[i]) continue;
      throw runtime::Error(runtime::Status::invalid_argument,
                           "input '" + std::string(name_of(*inputs[i])) + "' has the index " + std::to_string(index) +
                               ", and the table that it looks up has " + std::to_string(rows_[i]) + " rows");
    }
  }
}

void* Library::address_of(const char* function) const {
  void* address = file_.find(name_ + "_" + function);
  if (address != nullptr) return address;
  throw runtime::Error(runtime::Status::invalid_argument,
                       "lib" + name_ + ".so has no function " + name_ + "_" + function + ": export it again");
}

void Library::check(weft_status status) const {
  if (status != WEFT_OK) throw runtime::Error(static_cast<runtime::Status>(status), last_error());
}

std::shared_ptr<shipped::ModelHandle> Library::load(int gpu, int threads) const {
  WEFT_LIBRARY_FUNCTION(*this, model_create);
  WEFT_LIBRARY_FUNCTION(*this, model_destroy);
  const weft_options options = {.size = sizeof options, .device = gpu, .threads = threads};
  shipped::ModelHandle* model = nullptr;
  check(model_create(&options, &model));
  return {model, model_destroy};
}

int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Runner::Runner(const Library& library, const shipped::ModelHandle& model)
    : library_(library), input_shapes_{-1}, results_(library.outputs.size()) {
  WEFT_LIBRARY_FUNCTION(library, context_create);
  WEFT_LIBRARY_FUNCTION(library, context_destroy);
  shipped::Context* context = nullptr;
  library.check(context_create(&model, &context));
  context_.reset(context, context_destroy);
  for (const weft_port* port : library.outputs) shapes_.emplace_back(port->rank);
}

void Runner::find_output_shapes(std::span<const weft_tensor> inputs) {
  scratch_.clear();
  for (const weft_tensor& input : inputs) {
    scratch_.push_back(input.rank);
    scratch_.insert(scratch_.end(), input.shape, input.shape + input.rank);
  }
  if (scratch_ == input_shapes_) return;
  input_shapes_ = {-1};
  for (size_t i = 0; i < shapes_.size(); ++i) {
    if (library_.output_is_found(i) != 0) continue;
    library_.check(library_.output_shape(inputs.data(), inputs.size(), i, shapes_[i].data()));
  }
  input_shapes_.swap(scratch_);
}

void Runner::run(std::span<const weft_tensor> inputs, const Placer& place, void* stream) {
  find_output_shapes(inputs);
  library_.check_indices(inputs);
  const auto placed = [&](size_t i) {
    const Room room = place(i, shapes_[i]);
    const auto bytes = static_cast<size_t>(element_count(shapes_[i]) * library_.outputs[i]->element_size);
    return weft_result{.data = room.data, .capacity = bytes, .memory = room.memory};
  };
  for (size_t i = 0; i < results_.size(); ++i) {
    results_[i] = library_.output_is_found(i) != 0 ? weft_result{.shape = shapes_[i].data()} : placed(i);
  }
  const weft_status status =
      library_.run_into(context_.get(), inputs.data(), inputs.size(), results_.data(), results_.size(), stream);
  if (status != WEFT_TOO_SMALL) library_.check(status);
  for (size_t i = 0; i < results_.size(); ++i) {
    if (library_.output_is_found(i) == 0) continue;
    const weft_result room = placed(i);
    if (room.capacity > 0) library_.check(library_.fetch(context_.get(), i, &room, stream));
  }
}

}  // namespace weft::plugin
