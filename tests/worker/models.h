#pragma once

#include <cmath>

#include "graph/builder.h"
#include "passes/pipeline.h"
#include "plan/build.h"
#include "support/error.h"
#include "worker/messages.h"

namespace weft::worker::test {

/// A graph through the passes and fusion.
struct Fused {
  Fused(graph::Graph model, Target for_target, script::Registry templates = script::Registry::built_in(),
        passes::Precision precision = passes::Precision::model)
      : target(std::move(for_target)),
        registry(std::move(templates)),
        graph(passes::run(std::move(model), {.precision = precision, .gpu = target.is_gpu()})),
        partition(fusion::partition(graph, target, registry)) {}

  schedule::Workload workload(size_t group = 0) const {
    return schedule::extract(graph, partition, partition.groups.at(group));
  }
  plan::Build build() const {
    return plan::build(graph, partition, target, registry, [&](const schedule::Workload& workload) {
      return schedule::candidates(workload, target, registry).front();
    });
  }

  Target target;
  script::Registry registry;
  graph::Graph graph;
  fusion::Partition partition;
};

/// Products of `rows` by `widths[0]` through each further width, each with a bias and a ReLU.
inline graph::Graph dense_layers(int64_t rows, const std::vector<int64_t>& widths, DType type = DType::f32) {
  graph::Graph model;
  graph::Builder build(model);
  graph::TensorId x = build.input("x", type, {rows, widths[0]});
  for (size_t i = 1; i < widths.size(); ++i) {
    x = build.matmul(
        x, build.constant(graph::Array::random(type, {widths[i - 1], widths[i]}, i, 1 / std::sqrt(widths[i - 1]))));
    x = build.binary(ir::Op::add, x, build.constant(graph::Array::random(type, {widths[i]}, 100 + i)));
    x = build.elementwise("relu", type, {x}, [](const auto& values) { return ir::maximum(values[0], ir::real(0)); });
  }
  build.output("y", x);
  return model;
}

inline std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace weft::worker::test

#define EXPECT_CONTAINS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
