#include "driver.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>

#include "runtime/cuda/driver.h"

namespace {

using namespace weft::runtime::cuda;
using std::to_string;

constexpr Result invalid_value = 1;
constexpr Result invalid_context = 201;
constexpr Result capture_unsupported = 900;

MockDriver state;
std::map<const char*, size_t> allocations;
float clock_microseconds = 0;  ///< Each kernel takes one for each of its blocks.

struct Module {
  int maps = 0;
  unsigned max_shared_bytes = 48 * 1024;
};

/// A launch with its arguments copied, as the driver does when it is given them.
struct Node {
  std::array<float*, 3> buffers = {};
  int64_t rows = 0;
  unsigned blocks = 0;
  unsigned cluster = 1;
  size_t number = 0;
  std::vector<size_t> before;
};
using Graph = std::list<Node>;

Graph captured;
std::vector<Handle> captured_last;

bool on_device(const void* address) {
  auto after = allocations.upper_bound(static_cast<const char*>(address));
  return after != allocations.begin() && (--after, static_cast<const char*>(address) < after->first + after->second);
}

bool take_arguments(Node& node, const KernelNode& given) {
  const Module& module = *static_cast<Module*>(given.function);
  for (size_t i = 0; i < 3; ++i) node.buffers[i] = *static_cast<float**>(given.arguments[i]);
  for (int i = 0; i < module.maps; ++i) {
    const auto& words = static_cast<Descriptor*>(given.arguments[3 + i])->words;
    if (!on_device(reinterpret_cast<void*>(words[0]))) return false;
    state.log.push_back(std::string("descriptor bit 21 ") + ((words[1] >> 21 & 1) != 0 ? "set" : "clear"));
  }
  node.rows = *static_cast<int64_t*>(given.arguments[3 + module.maps]);
  node.blocks = given.grid[0] * given.grid[1] * given.grid[2];
  const auto usable = [](float* buffer) { return on_device(buffer) && reinterpret_cast<uintptr_t>(buffer) % 16 == 0; };
  return node.blocks > 0 && given.grid[0] % node.cluster == 0 && given.shared_bytes <= module.max_shared_bytes &&
         std::all_of(node.buffers.begin(), node.buffers.end(), usable);
}

void execute(const Node& node) {
  const int64_t rows = std::min<int64_t>(node.rows, node.blocks);
  for (int64_t i = 0; i < rows * 4; ++i) node.buffers[2][i] = node.buffers[0][i] + node.buffers[1][i];
  clock_microseconds += static_cast<float>(node.blocks);
}

/// Runs the last node first, after only what it depends on, so that a missing edge gives a wrong answer.
void execute(const Graph& graph, size_t number, std::vector<bool>& done) {
  if (done[number]) return;
  done[number] = true;
  const Node& node = *std::next(graph.begin(), number);
  for (const size_t earlier : node.before) execute(graph, earlier, done);
  execute(node);
}

template <class T>
std::string list(const T* values, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += (i == 0 ? "" : ",") + to_string(values[i]);
  return text;
}

std::string stream_name(Handle stream) {
  const auto number = reinterpret_cast<uintptr_t>(stream);
  return number < 100 ? "stream " + to_string(number) : "own stream";
}

Result note(std::string text) {
  state.log.push_back(std::move(text));
  return 0;
}

template <class T>
Result create(Handle* handle, T value = {}) {
  *handle = new T(std::move(value));
  ++state.live_objects;
  return 0;
}

template <class T>
Result destroy(Handle handle) {
  delete static_cast<T*>(handle);
  --state.live_objects;
  return 0;
}

template <class T>
Result give(T* place, T value) {
  *place = value;
  return 0;
}

Result encode(Descriptor* map, uint32_t rank, void* address, const uint64_t* extents, const uint64_t* strides,
              const std::string& rest) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || reinterpret_cast<uintptr_t>(address) % 16 != 0)
    return invalid_value;
  if (std::count(extents, extents + rank, 0) > 0) return invalid_value;
  if (std::any_of(strides, strides + rank - 1, [](uint64_t stride) { return stride % 16 != 0; })) return invalid_value;
  map->words = {reinterpret_cast<uint64_t>(address), uint64_t{1} << 21};
  return note("extents " + list(extents, rank) + " strides " + list(strides, rank - 1) + rest);
}

}  // namespace

// Each function here may be told to fail, and those marked so need a current context.
#define ENTER \
  if (state.failing == __func__) return state.failure
#define IN_CONTEXT \
  ENTER;           \
  if (state.pushed_contexts == 0) return invalid_context

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
extern "C" {

MockDriver& mock_driver() { return state; }

void mock_replay_capture() {
  // Only what the stream's next work would follow is run, so that a branch that is left out gives a wrong answer.
  std::vector<bool> done(captured.size());
  for (Handle last : captured_last) execute(captured, static_cast<Node*>(last)->number, done);
  captured.clear();
  state.capturing_stream = nullptr;
}

Result cuInit(unsigned) { return 0; }
Result cuDriverGetVersion(int* version) { return give(version, state.version); }
Result cuGetErrorName(Result, const char** name) { return give<const char*>(name, "CUDA_ERROR_MOCK"); }
Result cuGetErrorString(Result, const char** text) { return give<const char*>(text, "as the test asked"); }
Result cuDeviceGetCount(int* count) { return give(count, state.gpus); }
Result cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }

Result cuDeviceGetName(char* name, int length, int) {
  std::strncpy(name, "Mock GPU", length);
  return 0;
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
  if (attribute == device_capability_major) return give(value, state.capability / 10);
  if (attribute == device_capability_minor) return give(value, state.capability % 10);
  return give(value, attribute == device_max_shared_bytes ? 227 * 1024 : 132);
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  ENTER;
  if (device > 0) note("context of GPU " + to_string(device));
  ++state.live_objects;
  return give<Handle>(context, &state);
}

Result cuDevicePrimaryCtxRelease_v2(int) { return give(&state.live_objects, state.live_objects - 1); }
Result cuCtxPushCurrent_v2(Handle) { return give(&state.pushed_contexts, state.pushed_contexts + 1); }
Result cuCtxPopCurrent_v2(Handle*) { return give(&state.pushed_contexts, state.pushed_contexts - 1); }

Result cuModuleLoadData(Handle* module, const void* image) {
  IN_CONTEXT;
  const auto* text = static_cast<const char*>(image);
  if (std::strncmp(text, ".version", 8) == 0) return create(module, Module{});
  return std::strncmp(text, "cubin", 5) == 0 ? create(module, Module{text[5] - '0'}) : invalid_value;
}

Result cuModuleUnload(Handle module) {
  IN_CONTEXT;
  return destroy<Module>(module);
}
Result cuModuleGetFunction(Handle* function, Handle module, const char*) {
  IN_CONTEXT;
  return give(function, module);
}

Result cuFuncSetAttribute(Handle function, int attribute, int value) {
  IN_CONTEXT;
  if (attribute == function_max_dynamic_shared_bytes) static_cast<Module*>(function)->max_shared_bytes = value;
  return 0;
}

Result cuOccupancyMaxActiveClusters(int* count, Handle function, const LaunchConfig* config) {
  IN_CONTEXT;
  if (config->attribute_count != 1 || config->attributes[0].id != launch_cluster_dimension) return invalid_value;
  if (config->shared_bytes > static_cast<Module*>(function)->max_shared_bytes) return invalid_value;
  const unsigned blocks = config->attributes[0].value.words[0];
  if (config->grid[0] % blocks != 0) return error_invalid_cluster_size;
  return give(count, static_cast<int>(state.largest_cluster / blocks));
}

Result cuMemAllocHost_v2(void** memory, size_t bytes) {
  IN_CONTEXT;
  *memory = std::malloc(bytes);
  ++state.live_objects;
  return 0;
}

Result cuMemFreeHost(void* memory) {
  std::free(memory);
  --state.live_objects;
  return 0;
}

Result cuMemAlloc_v2(void** memory, size_t bytes) {
  IN_CONTEXT;
  if (bytes == 0 || posix_memalign(memory, 256, bytes) != 0) return invalid_value;
  std::memset(*memory, 0xFF, bytes);
  allocations[static_cast<char*>(*memory)] = bytes;
  ++state.live_objects;
  return note("allocate");
}

Result cuMemFree_v2(void* memory) {
  IN_CONTEXT;
  state.live_objects -= static_cast<int>(allocations.erase(static_cast<char*>(memory)));
  std::free(memory);
  return 0;
}

Result cuPointerGetAttribute(void* value, int, const void* address) {
  return on_device(address) ? give(static_cast<int*>(value), 0) : invalid_value;
}

Result cuMemcpyAsync(void* to, const void* from, size_t bytes, Handle stream) {
  IN_CONTEXT;
  std::memcpy(to, from, bytes);
  return note("copy on " + stream_name(stream));
}

Result cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Handle) {
  IN_CONTEXT;
  std::memset(to, value, bytes);
  return 0;
}

Result cuStreamCreate(Handle* stream, unsigned) {
  IN_CONTEXT;
  return create<int>(stream);
}
Result cuStreamDestroy_v2(Handle stream) { return destroy<int>(stream); }
Result cuStreamSynchronize(Handle stream) {
  IN_CONTEXT;
  if (stream != nullptr && stream == state.capturing_stream) return capture_unsupported;
  return note("wait for " + stream_name(stream));
}
Result cuStreamIsCapturing(Handle stream, int* status) {
  return give(status, stream != nullptr && stream == state.capturing_stream ? 1 : 0);
}

Result cuStreamGetCaptureInfo_v3(Handle stream, int* status, uint64_t*, Handle* graph, const Handle** last,
                                 const ProgrammaticEdge**, size_t* count) {
  IN_CONTEXT;
  if (stream != state.capturing_stream) return give(status, 0);
  if (captured.empty()) captured_last = {&captured.emplace_back()};
  *graph = &captured;
  *last = captured_last.data();
  *count = captured_last.size();
  return give(status, 1);
}

Result cuStreamUpdateCaptureDependencies_v2(Handle stream, Handle* last, const ProgrammaticEdge*, size_t count,
                                            unsigned flags) {
  IN_CONTEXT;
  if (stream != state.capturing_stream || flags != capture_set_dependencies) return invalid_value;
  captured_last.assign(last, last + count);
  for (Handle node : captured_last) note("capture follows " + to_string(static_cast<Node*>(node)->number));
  return 0;
}

Result cuStreamWaitEvent(Handle stream, Handle, unsigned) {
  IN_CONTEXT;
  return note(stream_name(stream) + " follows event");
}
Result cuEventCreate(Handle* event, unsigned) {
  IN_CONTEXT;
  return create<float>(event);
}
Result cuEventDestroy_v2(Handle event) { return destroy<float>(event); }

Result cuEventRecord(Handle event, Handle stream) {
  IN_CONTEXT;
  *static_cast<float*>(event) = clock_microseconds;
  return note("event on " + stream_name(stream));
}

Result cuEventSynchronize(Handle) { return note("wait for event"); }

Result cuEventElapsedTime(float* milliseconds, Handle start, Handle stop) {
  return give(milliseconds, (*static_cast<float*>(stop) - *static_cast<float*>(start)) / 1000);
}

Result cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** arguments, void**) {
  IN_CONTEXT;
  Node node;
  std::string text = "kernel on " + stream_name(config->stream);
  for (unsigned i = 0; i < config->attribute_count; ++i) {
    const auto& [id, value] = config->attributes[i];
    text += id == launch_programmatic ? " programmatic" : " cluster " + list(value.words.data(), 3);
  }
  if (!take_arguments(node, {function, config->grid, config->block, config->shared_bytes, arguments}))
    return invalid_value;
  execute(node);
  return note(text);
}

Result cuGraphCreate(Handle* graph, unsigned) {
  ENTER;
  return create<Graph>(graph);
}
Result cuGraphDestroy(Handle graph) { return destroy<Graph>(graph); }

Result cuGraphAddKernelNode_v2(Handle* made, Handle graph, const Handle* before, size_t count,
                               const KernelNode* given) {
  IN_CONTEXT;
  Node& node = static_cast<Graph*>(graph)->emplace_back();
  node.number = static_cast<Graph*>(graph)->size() - 1;
  for (size_t i = 0; i < count; ++i) {
    node.before.push_back(static_cast<Node*>(before[i])->number);
    note("edge " + to_string(node.before.back()) + " " + to_string(node.number));
  }
  *made = &node;
  return take_arguments(node, *given) ? 0 : invalid_value;
}

Result cuGraphKernelNodeSetAttribute(Handle handle, int attribute, const AttributeValue* value) {
  ENTER;
  Node& node = *static_cast<Node*>(handle);
  node.cluster = value->words[0];
  if (attribute != launch_cluster_dimension || node.blocks % node.cluster != 0) return invalid_value;
  return note("cluster " + list(value->words.data(), 3));
}

Result cuGraphAddDependencies_v2(Handle, const Handle* from, const Handle* to, const ProgrammaticEdge* edges,
                                 size_t count) {
  ENTER;
  for (size_t i = 0; i < count; ++i) {
    if (edges[i].type != 1 || edges[i].from_port != 1 || edges[i].to_port != 0) return invalid_value;
    Node& node = *static_cast<Node*>(to[i]);
    node.before.push_back(static_cast<Node*>(from[i])->number);
    note("edge " + to_string(node.before.back()) + " " + to_string(node.number) + " programmatic");
  }
  return 0;
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long) {
  IN_CONTEXT;
  return create(executable, *static_cast<Graph*>(graph));
}

Result cuGraphExecDestroy(Handle executable) { return destroy<Graph>(executable); }

Result cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle original, const KernelNode* given) {
  IN_CONTEXT;
  Node& node = *std::next(static_cast<Graph*>(executable)->begin(), static_cast<Node*>(original)->number);
  return take_arguments(node, *given) ? note("patch " + to_string(node.number)) : invalid_value;
}

Result cuGraphUpload(Handle, Handle) {
  IN_CONTEXT;
  return 0;
}

Result cuGraphLaunch(Handle executable, Handle stream) {
  IN_CONTEXT;
  if (stream != nullptr && stream == state.capturing_stream) return invalid_value;
  const Graph& graph = *static_cast<Graph*>(executable);
  std::vector<bool> done(graph.size());
  for (size_t number = graph.size(); number-- > 0;) execute(graph, number, done);
  return note("graph on " + stream_name(stream));
}

Result cuTensorMapEncodeTiled(Descriptor* map, int type, uint32_t rank, void* address, const uint64_t* extents,
                              const uint64_t* strides, const uint32_t* box, const uint32_t* steps, int, int swizzle,
                              int, int) {
  IN_CONTEXT;
  return encode(map, rank, address, extents, strides,
                " box " + list(box, rank) + " steps " + list(steps, rank) + " type " + to_string(type) + " swizzle " +
                    to_string(swizzle));
}

Result cuTensorMapEncodeIm2col(Descriptor* map, int, uint32_t rank, void* address, const uint64_t* extents,
                               const uint64_t* strides, const int* lower, const int* upper, uint32_t channels,
                               uint32_t pixels, const uint32_t* steps, int, int, int, int) {
  IN_CONTEXT;
  return encode(map, rank, address, extents, strides,
                " lower " + list(lower, rank - 2) + " upper " + list(upper, rank - 2) + " channels " +
                    to_string(channels) + " pixels " + to_string(pixels) + " steps " + list(steps, rank));
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
