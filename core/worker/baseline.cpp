#include "worker/baseline.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/rewrite.h"
#include "protocol/data.h"
#include "schedule/links.h"

namespace weft::worker {
namespace {

int64_t product_of(const std::vector<int64_t>& extents, size_t begin, size_t end) {
  return std::accumulate(extents.data() + begin, extents.data() + end, int64_t{1}, std::multiplies());
}

/// The only operator that reads a tensor, looking through those that only move its elements.
const graph::Operator* sole_reader(const graph::Graph& graph, const graph::Uses& uses, graph::TensorId tensor) {
  if (uses.readers[tensor].size() != 1) return nullptr;
  const graph::Operator& reader = graph.operators[uses.readers[tensor][0]];
  return reader.as<graph::IndexMap>() != nullptr ? sole_reader(graph, uses, reader.output) : &reader;
}

void find_epilogue(const graph::Graph& graph, const graph::Operator& anchor, VendorProblem& problem) {
  const graph::Uses uses(graph);
  const graph::Operator* add = sole_reader(graph, uses, anchor.output);
  const auto is_bias = [&](graph::TensorId tensor) {
    const std::vector<int64_t> shape = ir::values_of(graph[tensor].shape);
    return graph[tensor].constant && product_of(shape, 0, shape.size()) == output_channels(problem);
  };
  problem.bias =
      add != nullptr && add->body->op == ir::Op::add && std::any_of(add->inputs.begin(), add->inputs.end(), is_bias);
  if (!problem.bias) return;
  const graph::Operator* next = sole_reader(graph, uses, add->output);
  problem.relu = next != nullptr && next->label == "relu";
}

/// Broadcast operands become one long matmul where they can, as in the libraries' own callers.
void flatten_product(VendorProblem& problem) {
  const size_t rank = problem.output.size();
  int64_t batch = product_of(problem.output, 0, rank - 2);
  int64_t rows = problem.output[rank - 2];
  const int64_t columns = problem.output.back();
  const int64_t depth = problem.input.back();
  if (product_of(problem.weight, 0, problem.weight.size() - 2) == 1) rows *= std::exchange(batch, 1);
  problem.input = {batch, rows, depth};
  problem.weight = {batch, depth, columns};
  problem.output = {batch, rows, columns};
}

}  // namespace

std::optional<VendorProblem> vendor_problem(const schedule::Workload& workload) {
  if (workload.anchor < 0 || schedule::stages_of(workload).size() > 1) return std::nullopt;
  const graph::Graph& graph = workload.graph;
  const graph::Operator& anchor = graph.operators[workload.anchor];
  const auto* convolution = anchor.as<graph::Convolution>();
  if (convolution == nullptr && anchor.as<graph::Matmul>() == nullptr) return std::nullopt;

  const graph::Tensor& weight = graph[anchor.inputs[1]];
  VendorProblem problem = {.convolution = convolution != nullptr,
                           .type = weight.type,
                           .input = ir::values_of(graph[anchor.inputs[0]].shape),
                           .weight = ir::values_of(weight.shape),
                           .output = ir::values_of(graph[anchor.output].shape),
                           .constant_weight = weight.constant != nullptr,
                           .tf32 = anchor.tf32};
  const auto is_empty = [](const std::vector<int64_t>& shape) { return product_of(shape, 0, shape.size()) == 0; };
  if ((problem.type != DType::f32 && !is_half(problem.type)) || is_empty(problem.input) || is_empty(problem.output))
    return std::nullopt;
  if (convolution != nullptr) {
    problem.strides = convolution->strides;
    problem.dilations = convolution->dilations;
    problem.pads_before = ir::values_of(convolution->pads_before);
    problem.pads_after = ir::values_of(convolution->pads_after);
    problem.groups = convolution->groups;
  } else {
    flatten_product(problem);
  }
  find_epilogue(graph, anchor, problem);
  return problem;
}

std::string coverage(const VendorProblem& problem) {
  return fmt::format("the {} {}{}", problem.convolution ? "convolution" : "matmul",
                     problem.relu   ? "with its bias and ReLU"
                     : problem.bias ? "with its bias"
                                    : "alone",
                     problem.tf32 ? ", in tf32" : "");
}

int64_t output_channels(const VendorProblem& problem) {
  return problem.convolution ? problem.output[1] : problem.output.back();
}

graph::Array vendor_operand(const VendorProblem& problem, const std::vector<int64_t>& shape) {
  return make_values({.type = problem.type, .shape = shape, .seed = 1});
}

graph::Array vendor_weight(const VendorProblem& problem) {
  const int64_t terms = problem.convolution ? product_of(problem.weight, 1, problem.weight.size()) : problem.weight[1];
  return make_values({.type = problem.type, .shape = problem.weight, .seed = 2, .scale = 1 / std::sqrt(terms)});
}

Baseline time_baseline(const TimeBaseline& request, const Target& target, runtime::Device& device, int64_t gpu) {
  try {
    if (!target.is_gpu()) return time_onednn(request, target.processors);
    return request.problem.convolution ? time_cudnn(request, device, gpu) : time_cublaslt(request, device, gpu);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return {.absence = error.what()};
  }
}

}  // namespace weft::worker
