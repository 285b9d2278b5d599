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

/// y = (n + 1) x[:kept], where the second input holds n and kept. A loop adds x to a sum that it carries in growing
/// memory.
inline runtime::Plan looping_plan(std::string device, std::string architecture) {
  using runtime::Action;
  using runtime::Giver;
  using runtime::Operation;
  using runtime::Space;
  runtime::Plan plan = sample_plan(std::move(device), std::move(architecture));
  enum : runtime::ExprId { zero, one, four, sixteen, rows, size, two, trips, kept, count, bytes, odd, now, later };
  plan.symbols.insert(plan.symbols.end(), {{"@trips", 0, INT32_MAX, Giver::step},
                                           {"@kept", 0, max_rows, Giver::step},
                                           {"@count", 0, INT32_MAX, Giver::step},
                                           {"@step", 0, INT32_MAX, Giver::step}});
  plan.expressions.insert(plan.expressions.end(), {{Operation::constant, 2},
                                                   {Operation::symbol, 1},
                                                   {Operation::symbol, 2},
                                                   {Operation::symbol, 3},
                                                   {Operation::mul, 0, {kept, sixteen}},
                                                   {Operation::mod, 0, {count, two}},
                                                   {Operation::mul, 0, {odd, bytes}},
                                                   {Operation::sub, 0, {bytes, now}}});
  plan.inputs.push_back({"arguments", DType::i64, {two}, 16});
  plan.outputs = {{.name = "y", .shape = {kept, four}, .found = true}};
  plan.buffers = {{Space::input, 0, zero, bytes},  {Space::input, 1, zero, sixteen},  {Space::growing, 0, zero, bytes},
                  {Space::growing, 0, now, bytes}, {Space::growing, 0, later, bytes}, {Space::output, 0, zero, bytes}};
  plan.variants = {{{8, 1, 1, 0, 0},
                    {{0, 0, {kept, one, one}, {3, 0, 4}, {}, {kept}, {}}},
                    {{.action = Action::read, .from = 1, .symbols = {1, 2}, .text = "node `read`"},
                     {.action = Action::copy, .to = 2, .from = 0, .text = "node `loop`"},
                     {.action = Action::loop,
                      .target = 5,
                      .condition = one,
                      .symbols = {3, 4},
                      .values = {trips},
                      .text = "node `loop`"},
                     {.action = Action::launch, .count = 1, .text = "node `loop`"},
                     {.action = Action::repeat, .target = 2},
                     {.action = Action::copy, .to = 5, .from = 3, .text = "node `loop`"}}}};
  plan.growing_count = 1;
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

/// Runs `looping_plan` on `ramp(max_rows, 1)`, with no room for the output at first.
inline std::vector<float> run_loop(runtime::Context& context, int64_t trips, int64_t kept) {
  std::vector<float> x = ramp(max_rows, 1);
  std::array arguments = {trips, kept};
  const std::array<int64_t, 3> shapes = {max_rows, columns, 2};
  const std::array<runtime::TensorRef, 2> inputs = {
      {{x.data(), DType::f32, std::span(shapes).first(2)}, {arguments.data(), DType::i64, std::span(shapes).last(1)}}};
  std::vector<float> y(kept * columns);
  if (!context.run_into(inputs, std::array<runtime::OutputBuffer, 1>{})) context.fetch(0, {y.data(), kept * 16});
  return y;
}

inline std::vector<float> expected_of_loop(int64_t trips, int64_t kept) {
  std::vector<float> y = ramp(kept, 1);
  for (float& value : y) value *= static_cast<float>(trips + 1);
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
