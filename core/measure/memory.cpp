#include "measure/memory.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "decoder/decoder.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "measure/parts.h"
#include "support/units.h"

namespace weft::measure {
namespace {

/// The bytes of the chosen residents, while each group runs.
std::vector<int64_t> add_up(const std::vector<plan::Resident>& residents, size_t groups, bool only_growing) {
  std::vector<int64_t> bytes(groups + 1);
  for (const plan::Resident& resident : residents) {
    if (only_growing && !resident.grows) continue;
    bytes[resident.first] += resident.bytes;
    bytes[resident.last + 1] -= resident.bytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

std::vector<HeldTensor> stored_weights(const Import& import) {
  std::vector<HeldTensor> weights;
  for (const onnx::StoredTensor& tensor : import.model->onnx.graph.initializers) {
    const std::optional<graph::Array>& values = tensor.values ? tensor.values : tensor.codes;
    if (!values) continue;
    weights.push_back({tensor.name,
                       onnx::element_type_text(tensor.element_type) + ir::to_string(ir::make_shape(tensor.shape)),
                       std::ssize(values->bytes())});
  }
  return weights;
}

}  // namespace

fusion::GroupId MemoryUse::peak() const {
  return alive.empty() ? -1 : static_cast<fusion::GroupId>(std::ranges::max_element(alive) - alive.begin());
}

std::vector<HeldTensor> MemoryUse::alive_at(fusion::GroupId group) const {
  std::vector<HeldTensor> found;
  std::ranges::copy_if(tensors, std::back_inserter(found),
                       [&](const HeldTensor& tensor) { return tensor.first <= group && group <= tensor.last; });
  return found;
}

MemoryUse memory_use(const Compilation& compilation, const Document& document, const Progress& progress) {
  const plan::Build build = build_model(compilation, document, progress);
  const size_t groups = compilation.kernel_of.size();
  MemoryUse use{.weights = build.plan.weight_bytes,
                .arena = build.plan.arena_bytes,
                .alive = add_up(build.residents, groups, false),
                .stored = stored_weights(*compilation.import)};
  for (const int64_t bytes : add_up(build.residents, groups, true)) use.growing = std::max(use.growing, bytes);
  // An entry's own plan has the caches as ports.
  const std::vector<runtime::State> states =
      compilation.import->decoder ? states_of(*compilation.import->decoder) : std::vector<runtime::State>();
  for (const runtime::State& state : states) use.state += state.bytes;
  for (const auto* ports : {&build.plan.inputs, &build.plan.outputs}) {
    for (const runtime::Port& port : *ports) {
      if (std::ranges::count(states, port.name, &runtime::State::name) == 0) use.ports += port.max_bytes;
    }
  }
  for (const plan::Resident& resident : build.residents) {
    HeldTensor& held = use.tensors.emplace_back(HeldTensor{"", "", resident.bytes, resident.first, resident.last});
    if (resident.tensor < 0) continue;
    const graph::Tensor& tensor = compilation.graph[resident.tensor];
    held.name = tensor.name;
    held.type = std::string(name_of(tensor.type)) + ir::to_string(tensor.shape);
  }
  for (auto* list : {&use.tensors, &use.stored}) std::ranges::stable_sort(*list, std::greater(), &HeldTensor::bytes);
  return use;
}

std::string describe(const MemoryUse& use) {
  const auto size = [](int64_t bytes) { return format_value(static_cast<double>(bytes), Unit::bytes); };
  std::string text = "Weights " + size(use.weights);
  if (use.state > 0) text += ", state " + size(use.state);
  text += ", arena " + size(use.arena);
  if (use.growing > 0) text += ", tensors of data-dependent size about " + size(use.growing);
  return text + ", inputs and outputs " + size(use.ports) + ".";
}

}  // namespace weft::measure
