#include "schedule/ranges.h"

#include <algorithm>

#include "graph/ranges.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "ir/statistic.h"
#include "schedule/rule_based.h"
#include "schedule/statistics.h"
#include "schedule/transform.h"

namespace weft::schedule {
namespace {

using graph::TensorId;
using ir::Expr;
using ir::Op;

constexpr int warp_threads = 32;

const ir::Buffer& watched() {
  static const ir::Buffer mark = ir::make_buffer("watched", DType::f32, {}, ir::Scope::registers);
  return mark;
}

/// Declares registers that hold zeros.
ir::Buffer zeros(const std::string& name, const Expr& count, ir::Block& block) {
  ir::Buffer buffer = ir::make_buffer(name, DType::f32, {count}, ir::Scope::registers);
  const Expr i = ir::range_variable("i", count);
  block.push_back({ir::Declare{buffer}});
  block.push_back({ir::For{i, ir::Loop::unrolled, {{ir::Store{buffer, {i}, ir::real(0)}}}}});
  return buffer;
}

ir::Statement extend(const ir::Buffer& reach, int end, const Expr& distance) {
  return {ir::Store{reach, {end}, ir::maximum(ir::load(reach, {end}), distance)}};
}

ir::Block take_in(const ir::Buffer& reach, const Expr& value) {
  return {extend(reach, 0, -value), extend(reach, 1, value)};
}

/// The lanes of a vector loop are independent, so they leave their values in registers, which are taken in afterwards.
void follow_lanes(ir::Statement statement, const ir::Buffer& reach, ir::Block& out) {
  auto& loop = std::get<ir::For>(statement.node);
  const Expr lanes = ir::extent_of(loop.variable);
  ir::Block after;
  const auto hold = [&](ir::Statement inner, ir::Block& into) {
    if (auto* store = std::get_if<ir::Store>(&inner.node); store != nullptr && store->buffer == watched()) {
      *store = {zeros("seen", lanes, out), {loop.variable}, store->value};
      const Expr lane = ir::range_variable("lane", lanes);
      after.push_back({ir::For{lane, ir::Loop::unrolled, take_in(reach, ir::load(store->buffer, {lane}))}});
    }
    into.push_back(std::move(inner));
  };
  loop.body = transformed(loop.body, {std::identity(), hold});
  out.push_back(std::move(statement));
  out.insert(out.end(), after.begin(), after.end());
}

ir::Block followed(ir::Block block, const ir::Buffer& reach) {
  ir::Block out;
  for (ir::Statement& statement : block) {
    auto* loop = std::get_if<ir::For>(&statement.node);
    if (loop != nullptr && loop->kind == ir::Loop::vector) {
      follow_lanes(std::move(statement), reach, out);
      continue;
    }
    if (const auto* store = std::get_if<ir::Store>(&statement.node); store != nullptr && store->buffer == watched()) {
      std::ranges::copy(take_in(reach, store->value), std::back_inserter(out));
      continue;
    }
    if (loop != nullptr) loop->body = followed(std::move(loop->body), reach);
    if (auto* branch = std::get_if<ir::If>(&statement.node)) {
      branch->then = followed(std::move(branch->then), reach);
      branch->otherwise = followed(std::move(branch->otherwise), reach);
    }
    out.push_back(std::move(statement));
  }
  return out;
}

/// The group's steps after the partial ranges, for an input of that shape.
Workload finishing_workload(const Workload& workload, const ir::Shape& partial) {
  Workload finish{.name = "scale", .anchor = 0, .roles = {fusion::Role::anchor}};
  finish.graph.symbols = workload.graph.symbols;
  graph::Builder builder(finish.graph);
  const TensorId ranges = builder.input("ranges", DType::f32, partial);
  finish.layouts[ranges] = {ranges, 0, partial_range_strides(), ir::element_count(partial)};
  finish.original = {-1};
  std::map<TensorId, TensorId> local;
  for (const graph::Operator& op : workload.graph.operators) {
    if (!is_statistic(workload, op.output) || graph::is_partial_range(op)) continue;
    if (local.empty()) {
      local[op.output] = graph::range_parameters(builder, ranges);
    } else {
      local[op.output] = builder.elementwise(op.label, workload.graph[op.output].type, {local.at(op.inputs[0])},
                                             [&](const auto&) { return op.body; });
      finish.roles.push_back(fusion::Role::epilogue);
    }
    finish.original.push_back(op.output);
    if (!workload.layouts.contains(op.output)) continue;
    builder.output(workload.graph[op.output].name, local[op.output]);
    finish.layouts[local[op.output]] = workload.layouts.at(op.output);
  }
  return finish;
}

}  // namespace

ir::Statement watch(const Expr& value) { return {ir::Store{watched(), {}, ir::cast(DType::f32, value)}}; }

ir::Buffer store_partial_ranges(ir::Kernel& kernel) {
  ir::Block body;
  const ir::Buffer reach = zeros("reach", 2, body);
  std::ranges::move(followed(std::move(kernel.body), reach), std::back_inserter(body));

  const int together = kernel.threads % warp_threads == 0 ? warp_threads : 1;
  for (int distance = 1; distance < together; distance *= 2) {
    for (const int end : {0, 1}) {
      const Expr other = ir::variable("other", DType::f32);
      body.push_back({ir::Let{other, ir::call("shuffle_xor", DType::f32, {ir::load(reach, {end}), distance})}});
      body.push_back(extend(reach, end, other));
    }
  }
  // Idle warps have not waited yet, and an earlier kernel may still use the memory.
  if (ir::calls(body, "wait_for_inputs"))
    body.push_back({ir::Perform{ir::call("wait_for_inputs", DType::boolean, {})}});
  const ir::Shape places = {kernel.grid[2], kernel.grid[1], kernel.grid[0], kernel.threads / together};
  const Expr count = ir::simplify(ir::maximum(ir::element_count(places), 1));
  const Expr own = ir::flatten({kernel.block[2], kernel.block[1], kernel.block[0], kernel.thread / together}, places);
  ir::Buffer partial = ir::make_buffer(std::string(ir::statistic_name), DType::f32, {2, count});
  const Expr end = ir::range_variable("end", 2);
  const ir::For store = {end, ir::Loop::vector, {{ir::Store{partial, {end, own}, ir::load(reach, {end})}}}};
  body.push_back({ir::If{ir::equal(kernel.thread % together, 0), {{store}}, {}}});
  kernel.body = std::move(body);
  return partial;
}

std::vector<Expr> partial_range_strides() { return {1, 2}; }

ir::Kernel finish_range(const Workload& workload, const Fused& fused, const ir::Buffer& partial, const Target& target) {
  const Workload finish = finishing_workload(workload, partial->shape);
  const Fused own(finish);
  // All of its time is latency, so each thread should need only one round of loads.
  const int64_t warps = ir::value_of(partial->shape[1]);
  const int64_t sharers = warps > 4096 ? 1024 : warps > 256 ? 512 : warps >= 32 ? 64 : 1;
  const script::Choices choices = {{"lanes", 1}, {"threads", std::max<int64_t>(sharers, 32)}, {"sharers", sharers}};
  ir::Kernel kernel = rule_based_kernel(finish, own, choices, target).kernel;
  kernel.name = finish.name;

  std::map<ir::Buffer, ir::Buffer> outer;
  for (const auto& [tensor, buffer] : own.buffers()) {
    outer[buffer] = finish.original[tensor] < 0 ? partial : fused.buffers().at(finish.original[tensor]);
  }
  const auto load = [&](const Expr& node) {
    return node->op == Op::load && outer.contains(node->buffer) ? ir::load(outer.at(node->buffer), node->args) : node;
  };
  const auto store = [&](ir::Statement statement, ir::Block& out) {
    auto* to = std::get_if<ir::Store>(&statement.node);
    if (to != nullptr && outer.contains(to->buffer)) to->buffer = outer.at(to->buffer);
    out.push_back(std::move(statement));
  };
  kernel.body = transformed(kernel.body, {[&](const Expr& expr) { return ir::rewrite(expr, load); }, store});
  return kernel;
}

}  // namespace weft::schedule
