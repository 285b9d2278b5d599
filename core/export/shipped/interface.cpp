#include "export/shipped/interface.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "export/shipped/handles.h"
#include "runtime/weights_file.h"

namespace weft::shipped {

struct Context {
  explicit Context(const ModelHandle& model)
      : inner(model.loaded),
        inputs(model.loaded->plan().inputs.size()),
        outputs(model.loaded->plan().outputs.size()),
        buffers(outputs.size()) {
    inner.claim_memory();
  }

  runtime::Context inner;
  std::vector<runtime::TensorRef> inputs;
  std::vector<runtime::TensorRef> outputs;
  std::vector<runtime::OutputBuffer> buffers;
  std::atomic<bool> running = false;
};

namespace {

using runtime::Error;
using runtime::Status;

static_assert(WEFT_CANCELLED == static_cast<int>(Status::cancelled) && WEFT_FLOAT64 == static_cast<int>(DType::f64));

/// Not a string, whose destructor would keep the library loaded until every thread that called it had ended.
thread_local std::array<char, 1024> message;

std::array<char, PATH_MAX> library_path;

/// The loader may hold a relative path, and the process may change its folder later.
[[gnu::constructor]] void find_library() {
  Dl_info info;
  if (dladdr(&image_count, &info) == 0 || realpath(info.dli_fname, library_path.data()) == nullptr) library_path[0] = 0;
}

std::string default_weights_path() {
  const std::string_view path = library_path.data();
  return std::string(path.substr(0, path.rfind('/') + 1)) + image().name + ".weights";
}

/// The plan, and its ports as C sees them.
class Description {
 public:
  Description() : plan(runtime::parse_plan({image().plan_begin, image().plan_end})) {
    for (const runtime::Symbol& symbol : plan.symbols)
      dimensions_.push_back({symbol.name.c_str(), symbol.min, symbol.max});
    const runtime::Shapes typical(plan);
    arrays_.reserve(plan.inputs.size() + plan.outputs.size());
    for (const runtime::Port& port : plan.inputs) inputs.push_back(describe(port, typical));
    for (const runtime::Port& port : plan.outputs) outputs.push_back(describe(port, typical));
  }

  const runtime::Plan plan;
  std::vector<weft_port> inputs;
  std::vector<weft_port> outputs;

 private:
  struct Arrays {
    std::vector<int64_t> typical_shape;
    std::vector<int64_t> shape;
    std::vector<const weft_dimension*> dimensions;
  };

  weft_port describe(const runtime::Port& port, const runtime::Shapes& typical) {
    Arrays& arrays = arrays_.emplace_back(Arrays{typical.shape(port), {}, {}});
    for (const runtime::ExprId id : port.shape) {
      const runtime::Expression& extent = plan.expressions[id];
      arrays.shape.push_back(extent.operation == runtime::Operation::constant ? extent.value : -1);
      const bool chosen =
          extent.operation == runtime::Operation::symbol && plan.symbols[extent.value].giver == runtime::Giver::caller;
      arrays.dimensions.push_back(chosen ? &dimensions_[extent.value] : nullptr);
    }
    return {.name = port.name.c_str(),
            .name_length = port.name.size(),
            .type = static_cast<weft_type>(port.type),
            .element_size = size_of(port.type),
            .rank = static_cast<int32_t>(port.shape.size()),
            .shape = arrays.shape.data(),
            .typical_shape = arrays.typical_shape.data(),
            .dimensions = arrays.dimensions.data()};
  }

  std::vector<weft_dimension> dimensions_;
  std::vector<Arrays> arrays_;
};

const Description& description() {
  static const Description described;
  return described;
}

/// For the functions that have no status to return. They answer as if the model had no ports.
std::span<const weft_port> ports(std::vector<weft_port> Description::*side) {
  std::span<const weft_port> found;
  guarded([&] { found = description().*side; });
  return found;
}

runtime::Memory memory_of(weft_memory memory) {
  require(memory == WEFT_HOST || memory == WEFT_DEVICE, "a tensor's memory is neither WEFT_HOST nor WEFT_DEVICE");
  require(memory == WEFT_HOST || description().plan.device != "cpu",
          "this library runs on the CPU, and takes only host memory");
  return static_cast<runtime::Memory>(memory);
}

runtime::OutputBuffer buffer_of(const weft_result& result) {
  return {result.data, static_cast<int64_t>(std::min<size_t>(result.capacity, size_t{1} << 60)),
          memory_of(result.memory)};
}

void convert(const weft_tensor* given, size_t count, std::vector<runtime::TensorRef>& tensors) {
  require(count == 0 || given != nullptr, "the list of tensors is null");
  tensors.resize(count);
  for (size_t i = 0; i < count; ++i) {
    const auto& [data, shape, rank, type, memory] = given[i];
    require(rank == 0 || (rank > 0 && shape != nullptr), "a tensor has a negative rank, or no shape");
    if (type < WEFT_BOOL || type > WEFT_FLOAT64)
      throw Error(Status::wrong_type, std::to_string(type) + " is not a weft_type");
    tensors[i] = {data, static_cast<DType>(type), {shape, static_cast<size_t>(rank)}, memory_of(memory)};
  }
}

/// Host tensors have no order to keep with the default stream, and there the contexts would wait for each other.
std::optional<runtime::Stream> stream_for(void* stream, const auto& inputs, const auto& outputs) {
  const auto on_device = [](const auto& tensor) { return tensor.memory == runtime::Memory::device; };
  const bool own =
      stream == nullptr && std::ranges::none_of(inputs, on_device) && std::ranges::none_of(outputs, on_device);
  return own ? std::nullopt : std::optional(stream);
}

weft_status with_context(Context* context, const auto& action) {
  if (context == nullptr) return report(Status::invalid_argument, "the context is null");
  return exclusively(context->running, "another thread is running this context; give each thread its own", action);
}

/// A later header's options are accepted while the fields that this library does not know keep their defaults.
weft_options known_options(const weft_options* given) {
  if (given == nullptr) return WEFT_OPTIONS_INIT;
  require(given->size >= sizeof(weft_options) && given->size <= 4096,
          "the options did not start from WEFT_OPTIONS_INIT");
  const auto* bytes = reinterpret_cast<const char*>(given);
  require(std::all_of(bytes + sizeof(weft_options), bytes + given->size, [](char byte) { return byte == 0; }),
          "the options set a field that is newer than this library");
  require(given->threads >= 0 && given->threads <= 4096, "the number of threads is not from 0 to 4096");
  return *given;
}

}  // namespace

const runtime::Plan& shipped_plan() { return description().plan; }

weft_status report(Status status, const char* text) {
  std::snprintf(message.data(), message.size(), "%s", text);
  return static_cast<weft_status>(status);
}

int32_t interface_version() { return 3; }
const char* last_error() { return message.data(); }

const char* device() {
  const char* name = "";
  guarded([&] { name = description().plan.device.c_str(); });
  return name;
}

size_t input_count() { return ports(&Description::inputs).size(); }
size_t output_count() { return ports(&Description::outputs).size(); }
const weft_port* input(size_t index) { return index < input_count() ? &description().inputs[index] : nullptr; }
const weft_port* output(size_t index) { return index < output_count() ? &description().outputs[index] : nullptr; }

weft_status output_shape(const weft_tensor* inputs, size_t count, size_t index, int64_t* shape) {
  return guarded([&] {
    const runtime::Plan& plan = description().plan;
    require(index < plan.outputs.size(), "the model has no output of that number");
    require(!plan.outputs[index].found,
            "the output's shape depends on data, so it is known only after a run: call run_into");
    require(shape != nullptr || plan.outputs[index].shape.empty(), "the pointer that receives the shape is null");
    std::vector<runtime::TensorRef> tensors;
    convert(inputs, count, tensors);
    runtime::Shapes shapes(plan);
    shapes.set_inputs(tensors);
    for (const runtime::ExprId extent : plan.outputs[index].shape) *shape++ = shapes[extent];
  });
}

weft_status model_create(const weft_options* options, ModelHandle** model) {
  return guarded([&] {
    require(model != nullptr, "the pointer that receives the model is null");
    *model = nullptr;
    const weft_options chosen = known_options(options);
    const runtime::Plan& plan = description().plan;
    std::vector<runtime::Code> code;
    for (const KernelImage& kernel : std::span(image().kernels, plan.kernels.size())) {
      code.push_back({{kernel.begin, kernel.end}, reinterpret_cast<void*>(kernel.entry)});
    }
    auto loaded = std::make_shared<runtime::Executable>(
        plan.device == "cpu" ? runtime::open_cpu(chosen.threads) : runtime::open_cuda(chosen.device), plan, code);
    runtime::read_weights(*loaded,
                          weights_file(chosen.weights_path != nullptr ? chosen.weights_path : default_weights_path()),
                          image().weights_checksum);
    *model = new ModelHandle{std::move(loaded)};
  });
}

void model_destroy(ModelHandle* model) { delete model; }

weft_status context_create(const ModelHandle* model, Context** context) {
  return guarded([&] {
    require(context != nullptr, "the pointer that receives the context is null");
    *context = nullptr;
    require(model != nullptr, "the model is null");
    *context = new Context(*model);
  });
}

void context_destroy(Context* context) { delete context; }

weft_status run(Context* context, const weft_tensor* inputs, size_t inputs_given, const weft_tensor* outputs,
                size_t outputs_given, void* stream) {
  return with_context(context, [&] {
    convert(inputs, inputs_given, context->inputs);
    convert(outputs, outputs_given, context->outputs);
    context->inner.run(context->inputs, context->outputs, stream_for(stream, context->inputs, context->outputs));
  });
}

int32_t output_is_found(size_t index) {
  return index < output_count() && description().plan.outputs[index].found ? 1 : 0;
}

weft_status run_into(Context* context, const weft_tensor* inputs, size_t inputs_given, weft_result* outputs,
                     size_t outputs_given, void* stream) {
  return with_context(context, [&] {
    convert(inputs, inputs_given, context->inputs);
    require(outputs_given == 0 || outputs != nullptr, "the list of results is null");
    context->buffers.resize(outputs_given);
    std::transform(outputs, outputs + outputs_given, context->buffers.begin(), buffer_of);
    context->inner.run_into(context->inputs, context->buffers, stream_for(stream, context->inputs, context->buffers));
    const runtime::Shapes& shapes = context->inner.shapes();
    std::string lacking;
    for (size_t i = 0; i < outputs_given; ++i) {
      const runtime::Port& port = description().plan.outputs[i];
      weft_result& result = outputs[i];
      for (size_t axis = 0; axis < port.shape.size() && result.shape != nullptr; ++axis) {
        result.shape[axis] = shapes[port.shape[axis]];
      }
      result.size = shapes.bytes(port);
      if (result.size <= result.capacity || !lacking.empty()) continue;
      lacking = "output '" + port.name + "' needs " + std::to_string(result.size) + " bytes, and its buffer has " +
                std::to_string(result.capacity);
    }
    if (!lacking.empty()) throw Error(Status::too_small, lacking);
  });
}

weft_status fetch(Context* context, size_t index, const weft_result* output, void* stream) {
  return with_context(context, [&] {
    require(output != nullptr, "the result is null");
    const std::array buffer = {buffer_of(*output)};
    context->inner.fetch(index, buffer[0], stream_for(stream, buffer, buffer));
  });
}

weft_status set_limits(Context* context, int64_t bytes, int64_t iterations) {
  return with_context(context, [&] {
    require(bytes >= 0 && iterations >= 0, "a limit is negative");
    const runtime::Limits usual;
    context->inner.set_limits({bytes > 0 ? bytes : usual.bytes, iterations > 0 ? iterations : usual.iterations});
  });
}

weft_status seed(Context* context, uint64_t value) {
  return with_context(context, [&] { context->inner.seed(value); });
}

void cancel(Context* context) {
  if (context != nullptr) context->inner.cancel();
}

}  // namespace weft::shipped
