#include "onnxruntime/fused_node.h"

#include <algorithm>

#include "common/gpu.h"
#include "onnxruntime/graph_copy.h"

namespace weft::provider {
namespace {

/// Each holds the weights. There are several only for a model that cannot take a range of shapes.
constexpr size_t most_libraries = 8;

weft_memory memory_of(const OrtValue* value) {
  const OrtEpApi& api = Ort::GetEpApi();
  const OrtMemoryDevice* device = api.Value_GetMemoryDevice(value);
  const bool on_gpu = api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
                      api.MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_DEFAULT;
  return on_gpu ? WEFT_DEVICE : WEFT_HOST;
}

weft_tensor tensor_of(const Ort::ConstValue& value) {
  ONNXTensorElementDataType type = {};
  const int64_t* shape = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  return {const_cast<void*>(value.GetTensorRawData()), shape, static_cast<int32_t>(rank),
          static_cast<weft_type>(port_type(type).value()), memory_of(value)};
}

std::pair<int64_t, int64_t> range_of(const weft_port& port, int axis) {
  const weft_dimension* dimension = port.dimensions[axis];
  return dimension != nullptr ? std::pair(dimension->min, dimension->max)
                              : std::pair(port.shape[axis], port.shape[axis]);
}

/// Whether the first takes every shape that the second does. An extent that is computed from others follows those.
bool covers(const plugin::Library& wide, const plugin::Library& narrow) {
  return std::ranges::equal(wide.inputs, narrow.inputs, [](const weft_port* left, const weft_port* right) {
    for (int axis = 0; axis < left->rank && left->rank == right->rank; ++axis) {
      const auto [low, high] = range_of(*left, axis);
      if (low >= 0 && (range_of(*right, axis).first < low || range_of(*right, axis).second > high)) return false;
    }
    return left->rank == right->rank;
  });
}

}  // namespace

struct FusedNode::Loaded {
  Loaded(const LibraryPlace& place, const Compiler& compiler)
      : library(place.folder, place.name), model(library.load(compiler.gpu.value_or(0), compiler.threads)) {}

  std::unique_ptr<plugin::Runner> take_runner() {
    const std::lock_guard lock(mutex);
    if (idle.empty()) return std::make_unique<plugin::Runner>(library, *model);
    std::unique_ptr<plugin::Runner> runner = std::move(idle.back());
    idle.pop_back();
    return runner;
  }
  void give_back(plugin::Runner* runner) {
    const std::lock_guard lock(mutex);
    idle.emplace_back(runner);
  }

  const plugin::Library library;
  const std::shared_ptr<shipped::ModelHandle> model;
  std::vector<size_t> inputs;  ///< For each of the library's ports, its position in ONNX Runtime's node.
  std::vector<size_t> outputs;
  std::mutex mutex;
  std::vector<std::unique_ptr<plugin::Runner>> idle;
};

FusedNode::FusedNode(const Ort::ConstNode& node, PartFile part, const Compiler& compiler)
    : OrtNodeComputeInfo{ORT_API_VERSION}, part_(std::move(part)), compiler_(compiler) {
  for (const Ort::ConstValueInfo& input : node.GetInputs()) inputs_.emplace(input.GetName(), inputs_.size());
  for (const Ort::ConstValueInfo& output : node.GetOutputs()) outputs_.emplace(output.GetName(), outputs_.size());
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext* /*context*/, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* context) {
    return guarded([&] { static_cast<FusedNode*>(self)->compute(Ort::KernelContext(context)); });
  };
  ReleaseState = [](OrtNodeComputeInfo* /*self*/, void* /*state*/) {};
}

std::shared_ptr<const FusedNode::Libraries> FusedNode::libraries() {
  const std::lock_guard lock(mutex_);
  return libraries_;
}

void FusedNode::compute(const Ort::KernelContext& context) {
  if (try_to_run(*libraries(), context)) return;
  const std::lock_guard lock(compiling_);
  // Another thread may have compiled meanwhile.
  if (!try_to_run(*libraries(), context)) run(*add_library(context), context);
}

bool FusedNode::try_to_run(const Libraries& candidates, const Ort::KernelContext& context) const {
  for (const std::shared_ptr<Loaded>& loaded : candidates) {
    try {
      run(*loaded, context);
      return true;
    } catch (const runtime::Error& error) {
      if (error.status() != runtime::Status::wrong_shape) throw;
    }
  }
  return false;
}

void FusedNode::run(Loaded& loaded, const Ort::KernelContext& context) const {
  std::vector<weft_tensor> inputs;
  inputs.reserve(loaded.inputs.size());
  for (const size_t position : loaded.inputs) inputs.push_back(tensor_of(context.GetInput(position)));
  const auto place = [&](size_t output, std::span<const int64_t> shape) {
    Ort::UnownedValue value = context.GetOutput(loaded.outputs[output], shape.data(), shape.size());
    return plugin::Room{value.GetTensorMutableRawData(), memory_of(value)};
  };
  const auto give_back = [&](plugin::Runner* runner) { loaded.give_back(runner); };
  const std::unique_ptr<plugin::Runner, decltype(give_back)> runner(loaded.take_runner().release(), give_back);
  // Where ONNX Runtime's own CUDA provider has a stream, the work joins it. Else nobody would wait for the outputs.
  void* stream = compiler_.gpu ? context.GetGPUComputeStream() : nullptr;
  runner->run(inputs, place, stream);
  if (compiler_.gpu && stream == nullptr) plugin::Gpu::numbered(*compiler_.gpu).wait(nullptr);
}

void FusedNode::write_inputs(const Ort::KernelContext& context, const TemporaryFolder& folder) const {
  for (size_t i = 0; i < part_.inputs.size(); ++i) {
    const Ort::ConstValue value = context.GetInput(inputs_.at(part_.inputs[i]));
    std::string bytes(value.GetTensorSizeInBytes(), '\0');
    if (memory_of(value) == WEFT_DEVICE) {
      plugin::Gpu::numbered(compiler_.gpu.value())
          .copy(bytes.data(), value.GetTensorRawData(), bytes.size(), context.GetGPUComputeStream());
    } else {
      std::copy_n(static_cast<const char*>(value.GetTensorRawData()), bytes.size(), bytes.data());
    }
    write_file(folder / fmt::format("input_{}.pb", i), tensor_message(part_.inputs[i], value, bytes));
  }
}

std::shared_ptr<FusedNode::Loaded> FusedNode::add_library(const Ort::KernelContext& context) {
  const TemporaryFolder data;
  write_inputs(context, data);
  const LibraryPlace place =
      compiler_.compile(part_.path, part_.inputs.empty() ? "" : data.path(), part_.folder->path());
  const std::shared_ptr<const Libraries> earlier = libraries();
  for (const std::shared_ptr<Loaded>& each : *earlier) {
    if (each->library.name() == place.name) return each;  // The fault lies in the inputs, and running it says where.
  }

  auto loaded = std::make_shared<Loaded>(place, compiler_);
  for (const weft_port* port : loaded->library.inputs)
    loaded->inputs.push_back(inputs_.at(std::string(plugin::name_of(*port))));
  for (const weft_port* port : loaded->library.outputs)
    loaded->outputs.push_back(outputs_.at(std::string(plugin::name_of(*port))));
  Libraries kept = {loaded};
  for (const std::shared_ptr<Loaded>& each : *earlier) {
    if (kept.size() < most_libraries && !covers(loaded->library, each->library)) kept.push_back(each);
  }
  const std::lock_guard lock(mutex_);
  libraries_ = std::make_shared<const Libraries>(std::move(kept));
  return loaded;
}

}  // namespace weft::provider
