#include "runtime/cuda/sequence.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/cuda/tensor_map.h"
#include "runtime/error.h"

namespace weft::runtime::cuda {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Runs `action`, and adds the kernel's name to its error.
void for_kernel(const Call& call, const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    throw Error(error.status(), error.what() + (", for kernel " + call.kernel->entry));
  }
}

/// A call in the form that the driver takes. It points into the call, and so follows its addresses and symbols.
class Arguments {
 public:
  explicit Arguments(const Call& call) : call_(&call), descriptors_(call.views.size()) {
    for (void* const& address : call.addresses) pointers_.push_back(const_cast<void**>(&address));
    for (Descriptor& descriptor : descriptors_) pointers_.push_back(&descriptor);
    for (const int64_t& symbol : call.symbols) pointers_.push_back(const_cast<int64_t*>(&symbol));
  }

  KernelNode node() {
    const Call& call = *call_;
    if (encoded_ != call.revision) {
      for (size_t i = 0; i < descriptors_.size(); ++i)
        descriptors_[i] = encode(call.launch->tensor_maps[i], call.views[i]);
      encoded_ = call.revision;
    }
    const auto& [x, y, z] = call.grid;
    if (x > 0x7FFFFFFF || y > 0xFFFF || z > 0xFFFF) {
      throw Error(Status::wrong_shape, "a grid of " + std::to_string(x) + " by " + std::to_string(y) + " by " +
                                           std::to_string(z) + " blocks is more than a GPU takes");
    }
    return {.function = call.function,
            .grid = {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)},
            .block = {static_cast<unsigned>(call.kernel->threads), 1, 1},
            .shared_bytes = static_cast<unsigned>(call.kernel->shared_bytes),
            .arguments = pointers_.data()};
  }

 private:
  const Call* call_;
  std::vector<Descriptor> descriptors_;
  std::vector<void*> pointers_;
  std::optional<uint64_t> encoded_;
};

AttributeValue cluster_of(const Call& call) { return {{static_cast<unsigned>(call.kernel->cluster), 1, 1}}; }

struct Graph {
  Owned graph;  ///< Patching names the nodes of the original.
  Owned executable;
  std::vector<Handle> nodes;
  std::vector<uint64_t> revisions;
};

class GraphSequence : public Sequence {
 public:
  GraphSequence(std::span<const Call> calls, const Destination& destination, const LaunchPolicy& policy)
      : calls_(calls), destination_(destination), policy_(policy) {
    arguments_.reserve(calls.size());
    for (const Call& call : calls) arguments_.emplace_back(call);
    const Scope scope(destination.context);
    if (!fits_graph() || destination.capturing) return;
    graph_ = build_graph();
    // Otherwise the first launch does this, in a run, which may be on another stream.
    driver().upload_graph(graph_.executable.get(), destination.stream);
    driver().synchronize_stream(destination.stream);
  }

  void run() override {
    const Scope scope(destination_.context);
    if (!fits_graph()) return launch_each();
    if (destination_.capturing) return driver().capture_info.unchecked != nullptr ? extend_capture() : launch_each();
    if (!graph_.executable) graph_ = build_graph();
    patch_graph();
    driver().launch_graph(graph_.executable.get(), destination_.stream);
  }

  double time(int repeats) override {
    const Scope scope(destination_.context);
    const Owned start = make_event();
    const Owned stop = make_event();
    // With a run ahead of the clock, the GPU does not wait for the host's first launch.
    run();
    driver().record_event(start.get(), destination_.stream);
    for (int i = 0; i < repeats; ++i) run();
    driver().record_event(stop.get(), destination_.stream);
    driver().synchronize_event(stop.get());
    float milliseconds = 0;
    driver().elapsed_time(&milliseconds, start.get(), stop.get());
    return 1000.0 * milliseconds / repeats;
  }

 private:
  /// A node cannot have an empty grid.
  bool fits_graph() const {
    const auto empty = [](const Call& call) { return call.empty(); };
    return policy_.graph && !calls_.empty() && std::none_of(calls_.begin(), calls_.end(), empty);
  }

  Owned make_event() const {
    Handle event = nullptr;
    driver().create_event(&event, 0);
    return own(destination_.context, event, driver().destroy_event);
  }

  std::vector<int32_t> dependencies(size_t index) const {
    if ((policy_.serial || calls_[index].follows_previous) && index > 0) return {static_cast<int32_t>(index - 1)};
    return calls_[index].launch->dependencies;
  }

  bool overlaps(size_t index, const std::vector<int>& successors) const {
    if (!calls_[index].kernel->waits || policy_.overlap == Overlap::never) return false;
    const std::vector<int32_t> before = dependencies(index);
    return policy_.overlap == Overlap::always || (before.size() == 1 && successors[before[0]] == 1);
  }

  std::vector<int> count_successors() const {
    std::vector<int> successors(calls_.size());
    for (size_t i = 0; i < calls_.size(); ++i) {
      for (const int32_t dependency : dependencies(i)) ++successors[dependency];
    }
    return successors;
  }

  Handle add_node(Handle graph, size_t index, const std::vector<Handle>& before, bool programmatic) {
    const KernelNode parameters = arguments_[index].node();
    const size_t ordinary = programmatic ? 0 : before.size();
    Handle node = nullptr;
    driver().add_kernel_node(&node, graph, ordinary > 0 ? before.data() : nullptr, ordinary, &parameters);
    if (calls_[index].kernel->cluster > 1) {
      const AttributeValue cluster = cluster_of(calls_[index]);
      driver().set_node_attribute(node, launch_cluster_dimension, &cluster);
    }
    const ProgrammaticEdge edge;
    for (size_t i = ordinary; i < before.size(); ++i) driver().add_edges(graph, &before[i], &node, &edge, 1);
    return node;
  }

  /// Returns a node for each call. Those that depend on no other call follow `earlier`.
  std::vector<Handle> add_nodes(Handle graph, const std::vector<Handle>& earlier) {
    const std::vector<int> successors = count_successors();
    std::vector<Handle> nodes;
    for (size_t i = 0; i < calls_.size(); ++i) {
      std::vector<Handle> before;
      for (const int32_t dependency : dependencies(i)) before.push_back(nodes[dependency]);
      // The caller's work may write what a kernel takes as constant, and so must have ended.
      const bool programmatic = !before.empty() && overlaps(i, successors);
      for_kernel(calls_[i],
                 [&] { nodes.push_back(add_node(graph, i, before.empty() ? earlier : before, programmatic)); });
    }
    return nodes;
  }

  /// A graph cannot be launched into a capture, and launches in its stream would form one chain. So the nodes go
  /// straight into the caller's graph, which drivers allow with these calls since CUDA 12.3.
  void extend_capture() {
    int status = 0;
    Handle graph = nullptr;
    const Handle* earlier = nullptr;
    const ProgrammaticEdge* edges = nullptr;
    size_t count = 0;
    driver().capture_info(destination_.stream, &status, nullptr, &graph, &earlier, &edges, &count);
    const std::vector<Handle> nodes = add_nodes(graph, {earlier, earlier + count});
    const std::vector<int> successors = count_successors();
    std::vector<Handle> last;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (successors[i] == 0) last.push_back(nodes[i]);
    }
    driver().continue_capture(destination_.stream, last.data(), nullptr, last.size(), capture_set_dependencies);
  }

  Graph build_graph() {
    Graph built;
    Handle handle = nullptr;
    driver().create_graph(&handle, 0);
    built.graph = own(destination_.context, handle, driver().destroy_graph);
    built.nodes = add_nodes(handle, {});
    for (const Call& call : calls_) built.revisions.push_back(call.revision);
    driver().instantiate_graph(&handle, built.graph.get(), 0);
    built.executable = own(destination_.context, handle, driver().destroy_executable);
    return built;
  }

  void patch_graph() {
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (graph_.revisions[i] == calls_[i].revision) continue;
      for_kernel(calls_[i], [&] {
        const KernelNode parameters = arguments_[i].node();
        driver().patch_node(graph_.executable.get(), graph_.nodes[i], &parameters);
      });
      graph_.revisions[i] = calls_[i].revision;
    }
  }

  void launch(size_t index, bool programmatic) {
    const KernelNode node = arguments_[index].node();
    std::array<LaunchAttribute, 2> attributes;
    unsigned count = 0;
    if (calls_[index].kernel->cluster > 1) attributes[count++] = {launch_cluster_dimension, cluster_of(calls_[index])};
    if (programmatic) attributes[count++] = {launch_programmatic, {{1}}};
    const LaunchConfig config = {node.grid,           node.block,        node.shared_bytes,
                                 destination_.stream, attributes.data(), count};
    driver().launch_kernel(&config, node.function, node.arguments, nullptr);
  }

  void launch_each() {
    // What comes before the first kernel is the caller's, and may have written what this one takes as constant.
    bool follows_own = false;
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (calls_[i].empty()) continue;
      const bool programmatic = follows_own && calls_[i].kernel->waits && policy_.overlap != Overlap::never;
      for_kernel(calls_[i], [&] { launch(i, programmatic); });
      follows_own = true;
    }
  }

  std::span<const Call> calls_;
  const Destination& destination_;
  LaunchPolicy policy_;
  std::vector<Arguments> arguments_;
  Graph graph_;
};

}  // namespace

LaunchPolicy launch_policy(int capability) {
  LaunchPolicy policy{.graph = variable("WEFT_CUDA_GRAPH") != "0", .serial = variable("WEFT_CUDA_SERIAL") == "1"};
  const std::string_view overlap = variable("WEFT_CUDA_PDL");
  if (overlap == "chains") policy.overlap = Overlap::chains;
  // Edges have had a type since CUDA 12.3.
  if (overlap == "0" || capability < 90 || driver().add_edges.unchecked == nullptr) policy.overlap = Overlap::never;
  return policy;
}

std::unique_ptr<Sequence> make_sequence(std::span<const Call> calls, const Destination& destination,
                                        const LaunchPolicy& policy) {
  return std::make_unique<GraphSequence>(calls, destination, policy);
}

}  // namespace weft::runtime::cuda
