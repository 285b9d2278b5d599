#include "onnx/starts.h"

#include <algorithm>
#include <utility>

#include "ir/shape.h"
#include "support/error.h"

namespace weft::onnx {
namespace {

ir::Shape fixed_shape(const std::string& name, const std::vector<Extent>& extents) {
  ir::Shape shape;
  for (const Extent& extent : extents) {
    if (extent.min != extent.max) {
      fail(ErrorKind::invalid, "the model starts at `{}`, whose shape takes no range: give that to a dimension", name);
    }
    shape.emplace_back(extent.min);
  }
  return shape;
}

}  // namespace

Starts take_starts(const Model& model, ImportOptions& options) {
  if (options.start.empty()) return {};
  const ImportOptions given = options;
  for (const std::string& name : given.start) {
    const auto computes = [&](const Node& node) { return std::ranges::count(node.outputs, name) > 0; };
    if (name.empty() || std::ranges::none_of(model.graph.nodes, computes)) {
      fail(ErrorKind::invalid, "the model cannot start at `{}`: no node computes such a tensor", name);
    }
    options.shapes.erase(name);
    options.data.erase(name);
  }
  ImportOptions part = options;
  part.cut = std::exchange(part.start, {});
  part.faults = Faults::mark;
  const Imported before = import_model(model, part);

  Starts starts;
  for (const std::string& name : given.start) {
    const auto found = before.tensors.find(name);
    const auto is_from_data = [&](const ir::Expr& extent) { return is_found(before.graph, extent); };
    const bool has_shape = found != before.tensors.end() && std::ranges::none_of(found->second.shape, is_from_data);
    const auto is_ranged = [](const ir::Expr& extent) { return !extent.as_integer(); };
    TensorInfo& info = starts[name];
    if (found != before.tensors.end()) info = found->second;
    if (given.shapes.contains(name)) {
      info.shape = fixed_shape(name, given.shapes.at(name));
    } else if (given.data.contains(name) && !(has_shape && std::ranges::any_of(info.shape, is_ranged))) {
      info.shape = ir::make_shape(given.data.at(name).shape());
    } else if (!has_shape) {
      fail(ErrorKind::invalid, "the part before `{}` does not tell its shape: give one with --shapes", name);
    }
    if (found == before.tensors.end() && given.data.contains(name)) info.type = given.data.at(name).type();
  }
  return starts;
}

}  // namespace weft::onnx
