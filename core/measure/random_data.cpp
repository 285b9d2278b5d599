// Seeded inputs that make sense to a model. On a mask of noise or an arbitrary length, even a right compilation can be
// far from the reference, and ids of 0 and 1 would check two rows of an embedding.

#include <algorithm>
#include <cctype>
#include <random>
#include <set>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "measure/check_data.h"
#include "measure/generation.h"
#include "measure/parts.h"
#include "support/text.h"

namespace weft::measure {
namespace {

using graph::Array;
using graph::TensorId;

/// For each integer tensor whose values say where another tensor is read, the smallest extent that they index.
std::map<TensorId, int64_t> index_limits(const graph::Graph& graph) {
  std::map<TensorId, int64_t> limits;
  const auto limit = [&](TensorId tensor, int64_t extent) {
    if (!is_integer(graph[tensor].type)) return;
    int64_t& known = limits.try_emplace(tensor, extent).first->second;
    known = std::min(known, extent);
  };
  for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
    if (!op->body.defined()) continue;
    const auto result = limits.find(op->output);
    if (result != limits.end() && op->injective() && !op->as<graph::Gather>()) {
      for (const TensorId input : op->inputs) limit(input, result->second);
    }
    ir::visit(op->body, [&](const ir::Expr& read) {
      for (size_t axis = 0; read->op == ir::Op::operand && axis < read->args.size(); ++axis) {
        ir::visit(read->args[axis], [&](const ir::Expr& index) {
          if (index->op != ir::Op::operand) return;
          limit(op->inputs[index->integer], ir::value_of(graph[op->inputs[read->integer]].shape[axis]));
        });
      }
    });
  }
  return limits;
}

/// The short tensors from which the host reads a size, a count or a condition, and those that they are computed from.
std::set<TensorId> shape_arguments(const graph::Graph& graph) {
  std::set<TensorId> found;
  for (const graph::Control& control : graph.controls) {
    if (const auto* read = control.as<graph::Read>()) found.insert(read->tensor);
  }
  const auto is_short = [&](TensorId tensor) {
    return ir::element_count(graph[tensor].shape).as_integer().value_or(INT64_MAX) <= 8 &&
           graph[tensor].shape.size() <= 1;
  };
  for (auto op = graph.operators.rbegin(); op != graph.operators.rend(); ++op) {
    if (found.contains(op->output) && std::ranges::all_of(op->inputs, is_short))
      found.insert(op->inputs.begin(), op->inputs.end());
  }
  return found;
}

class Drawer {
 public:
  explicit Drawer(const Import& import)
      : import_(import),
        graph_(import.onnx.graph),
        limits_(index_limits(graph_)),
        arguments_(shape_arguments(graph_)) {}

  Array draw(const graph::Port& port, uint64_t seed) const {
    const graph::Tensor& tensor = graph_[port.tensor];
    Array values = Array::random(tensor.type, ir::values_of(tensor.shape), seed);
    const auto fill = [&](const std::function<int64_t(int64_t)>& value_at) {
      for (int64_t i = 0; i < values.size(); ++i) {
        values.set(i, ir::convert({.integer = value_at(i)}, DType::i64, tensor.type));
      }
      return values;
    };
    if (const std::optional<int64_t> open = open_mask(port)) return fill([&](int64_t) { return *open; });
    // A step, a scale or a count of 1 suits any tensor, where 0 or less seldom does.
    if (arguments_.contains(port.tensor)) fill([](int64_t) { return 1; });
    if (!is_integer(tensor.type)) return values;

    const auto limit = limits_.find(port.tensor);
    const int64_t count = limit == limits_.end() ? INT64_MAX : std::max<int64_t>(limit->second, 1);
    const int64_t row = values.shape().empty() ? 1 : values.shape().back();
    if (tensor.shape.size() <= 1 && mentions(port.name, {"length", "lens", "_len", "seqlen"})) {
      // GroupQueryAttention's `seqlens_k` is the position of the last token.
      const int64_t length = sequence_length(row) - (mentions(port.name, {"seqlens_k"}) ? 1 : 0);
      return fill([&](int64_t) { return mentions(port.name, {"past"}) ? past_length(length) : length; });
    }
    if (mentions(port.name, {"position", "pos_id"})) {
      return fill([&](int64_t i) { return (past_length(row) + i % row) % count; });
    }
    if (limit == limits_.end()) return values;
    const int64_t most =
        size_of(tensor.type) > 2 ? count : std::min(count, int64_t{1} << (8 * size_of(tensor.type) - 1));
    std::mt19937_64 random(seed);
    return fill([&](int64_t) { return static_cast<int64_t>(random() % most); });
  }

 private:
  /// If the input is a mask over a sequence, the value that hides nothing.
  std::optional<int64_t> open_mask(const graph::Port& port) const {
    const graph::Tensor& tensor = graph_[port.tensor];
    const bool of_sequence = tensor.shape.size() <= 2 || mentions(port.name, {"att", "causal", "pad"});
    if (!mentions(port.name, {"mask"}) || !of_sequence) return std::nullopt;
    const bool added_to_scores = is_float(tensor.type) && tensor.shape.size() > 2;
    return added_to_scores || mentions(port.name, {"key_padding"}) ? 0 : 1;
  }

  /// A decoder's mask covers the cached tokens and then the new ones.
  int64_t past_length(int64_t tokens) const {
    for (const graph::Port& port : graph_.inputs) {
      const ir::Shape& shape = graph_[port.tensor].shape;
      if (!open_mask(port) || shape.size() < 2 || mentions(port.name, {"encoder"})) continue;
      return std::max<int64_t>(0, ir::value_of(shape.back()) - tokens);
    }
    return 0;
  }

  /// The extent that lengths count along: in the first input of two or more dimensions, the open one that is not the
  /// batch, else the one beside the batch.
  int64_t sequence_length(int64_t batch) const {
    for (const onnx::Declaration& input : import_.model->onnx.graph.inputs) {
      const auto port = std::ranges::find(graph_.inputs, input.name, &graph::Port::name);
      if (port == graph_.inputs.end() || graph_[port->tensor].shape.size() < 2) continue;
      const std::vector<int64_t> shape = ir::values_of(graph_[port->tensor].shape);
      if (shape[0] != batch && shape[1] == batch) return shape[0];
      for (size_t axis = 1; input.shape && axis < shape.size(); ++axis) {
        if (!(*input.shape)[axis].size) return shape[axis];
      }
      return shape[1];
    }
    return 1;
  }

  const Import& import_;
  const graph::Graph& graph_;
  std::map<TensorId, int64_t> limits_;
  std::set<TensorId> arguments_;
};

}  // namespace

Data random_data(const Import& import) {
  if (import.decoder) return entry_data(import);
  const Drawer drawer(import);
  Data data{.random = true};
  uint64_t seed = 0;
  for (const graph::Port& port : import.onnx.graph.inputs) {
    data.inputs[port.name] = port.required ? graph::materialize(*port.required) : drawer.draw(port, ++seed);
  }
  return data;
}

Data for_check(Data data, const Compilation& compilation) {
  if (!data.random || compilation.import->decoder) return data;
  const auto is_cache = [](const auto& input) {
    return mentions(input.first, {"past", "cache"}) && is_float(input.second.type()) &&
           input.second.shape().size() >= 4;
  };
  const auto cache = std::ranges::find_if(data.inputs, is_cache);
  const bool narrows =
      compilation.precision == passes::Precision::fp16 || compilation.precision == passes::Precision::bf16;
  if (cache == data.inputs.end() || !(narrows || is_half(cache->second.type()))) return data;
  const int64_t cached = cache->second.shape().end()[-2];
  for (auto& [name, given] : data.inputs) {
    if (!mentions(name, {"mask"}) || mentions(name, {"encoder"}) || given.shape().size() != 2 ||
        given.shape()[1] <= cached)
      continue;
    Array mask(given.type(), given.shape());
    for (int64_t i = 0; i < mask.size(); ++i) {
      mask.set(i, i % mask.shape()[1] < cached ? ir::convert({.integer = 0}, DType::i64, mask.type()) : given.at(i));
    }
    given = std::move(mask);
  }
  return data;
}

}  // namespace weft::measure
