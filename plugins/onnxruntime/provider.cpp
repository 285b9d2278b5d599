#include "onnxruntime/provider.h"

#include "onnxruntime/partition.h"

namespace weft::provider {
namespace {

void claim(const std::vector<const OrtNode*>& nodes, OrtEpGraphSupportInfo* claims) {
  const OrtNodeFusionOptions options = {.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
  Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &options));
}

}  // namespace

Provider::Provider(Compiler compiler) : OrtEp{ORT_API_VERSION}, compiler_(std::move(compiler)) {
  GetName = [](const OrtEp* /*self*/) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->claim_nodes(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** /*graphs*/, const OrtNode** nodes, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode** /*saved*/) noexcept {
    return guarded([&] {
      const auto& provider = *static_cast<Provider*>(self);
      if (provider.failure_) std::rethrow_exception(provider.failure_);
      for (size_t i = 0; i < count; ++i) {
        const Ort::ConstNode node(nodes[i]);
        compiled[i] = new FusedNode(node, provider.parts_.at(node.GetOutputs().at(0).GetName()), provider.compiler_);
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp* /*self*/, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(compiled[i]);
  };
}

void Provider::claim_nodes(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) {
  // A loop or a branch is taken whole, with the node that holds it.
  if (graph.GetParentNode() != nullptr) return;
  try {
    claim_parts(graph, claims);
  } catch (const Error&) {
    // ONNX Runtime only logs a failure here, and goes on without Weft. One of compiling a node reaches the caller.
    failure_ = std::current_exception();
    for (const OrtNode* node : graph.GetNodes()) {
      if (Ort::ConstNode(node).GetEpName().empty()) return claim({node}, claims);
    }
  }
}

void Provider::claim_parts(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) {
  GraphCopy copy(graph);
  parts_.clear();
  size_t taken = 0;
  const std::vector<Part> parts = partition(copy, compiler_);
  for (const Part& part : parts) {
    PartFile file{copy.folder, copy.write(part)};
    for (const int input : part.inputs) file.inputs.push_back(copy.values[input].name);
    for (const int output : part.outputs) parts_[copy.values[output].name] = file;
    std::vector<const OrtNode*> nodes;
    for (const int node : part.nodes) nodes.push_back(copy.nodes[node].original);
    claim(nodes, claims);
    taken += nodes.size();
  }
  for (const NodeCopy& node : copy.nodes) {
    if (node.obstacle.empty()) continue;
    log(compiler_.logger, ORT_LOGGING_LEVEL_INFO, fmt::format("Weft leaves `{}`: {}", node.name, node.obstacle));
  }
  log(compiler_.logger, ORT_LOGGING_LEVEL_INFO,
      fmt::format("Weft takes {} of {} nodes, in {} parts", taken, copy.nodes.size(), parts.size()));
}

}  // namespace weft::provider
