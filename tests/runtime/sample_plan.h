#pragma once

#include <numeric>

#include "runtime/executable.h"

namespace weft::testing_runtime {

inline constexpr int64_t max_rows = 64;
inline constexpr int64_t columns = 4;

/// y = (x + w) + (x + x) for x[rows, 4], as two branches and their join. Its one kernel takes two addends, their sum
/// and the number of rows, and has a block for each row.
inline runtime::Plan sample_plan(std::string device, std::string architecture) {
  using runtime::Operation;
  using runtime::Space;
  constexpr int64_t bytes = max_rows * columns * 4;
  enum : runtime::ExprId { zero, one, four, sixteen, rows, size };
  runtime::Plan plan{.device = std::move(device), .architecture = std::move(architecture)};
  plan.symbols = {{"rows", 0, max_rows}};
  plan.expressions = {{Operation::constant, 0},  {Operation::constant, 1}, {Operation::constant, 4},
                      {Operation::constant, 16}, {Operation::symbol, 0},   {Operation::mul, 0, {rows, sixteen}}};
  plan.inputs = {{"x", DType::f32, {rows, four}, bytes}};
  plan.outputs = {{"y", DType::f32, {rows, four}, bytes}};
  plan.buffers = {{Space::input, 0, zero, size},
                  {Space::weights, 0, zero, size},
                  {Space::arena, 0, zero, size},
                  {Space::arena, bytes, zero, size},
                  {Space::output, 0, zero, size}};
  plan.kernels = {{.entry = "add_rows", .threads = 32, .shared_bytes = 64, .waits = true}};
  plan.variants = {{{8},
                    {{0, 0, {rows, one, one}, {0, 1, 2}, {}, {rows}, {}},
                     {0, 1, {rows, one, one}, {0, 0, 3}, {}, {rows}, {}},
                     {0, 2, {rows, one, one}, {2, 3, 4}, {}, {rows}, {0, 1}}}}};
  plan.weight_bytes = bytes;
  plan.arena_bytes = 2 * bytes;
  return plan;
}

/// `first`, `first + 1` and so on. The sample's weights are `ramp(max_rows, 0)`.
inline std::vector<float> ramp(int64_t rows, float first) {
  std::vector<float> values(rows * columns);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline std::vector<float> expected_for(std::vector<float> x) {
  for (size_t i = 0; i < x.size(); ++i) x[i] = 3 * x[i] + static_cast<float>(i);
  return x;
}

inline std::shared_ptr<runtime::Executable> load_sample(std::shared_ptr<runtime::Device> device, runtime::Plan plan,
                                                        const std::vector<runtime::Code>& code) {
  auto model = std::make_shared<runtime::Executable>(std::move(device), std::move(plan), code);
  const std::vector<float> weights = ramp(max_rows, 0);
  model->write_weights(0, std::as_bytes(std::span(weights)));
  return model;
}

inline void run_at(runtime::Context& context, int64_t rows, void* x, void* y,
                   runtime::Memory memory = runtime::Memory::host, std::optional<runtime::Stream> stream = {}) {
  const std::array shape = {rows, columns};
  const runtime::TensorRef input{x, DType::f32, shape, memory};
  const runtime::TensorRef output{y, DType::f32, shape, memory};
  context.run({&input, 1}, {&output, 1}, stream);
}

inline std::vector<float> run_sample(runtime::Context& context, std::vector<float> x) {
  std::vector<float> y(x.size(), -1);
  run_at(context, std::ssize(x) / columns, x.data(), y.data());
  return y;
}

/// The status and the message with which the runtime refuses, as "3: text".
std::string refusal(const auto& action) {
  try {
    action();
  } catch (const runtime::Error& error) {
    return std::to_string(static_cast<int>(error.status())) + ": " + error.what();
  }
  return "accepted";
}

}  // namespace weft::testing_runtime
