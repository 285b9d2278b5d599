#include "measure/tied_tables.h"

#include <algorithm>
#include <unordered_set>

#include "graph/builder.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/codes.h"

namespace weft::measure {
namespace {

using graph::ConstantPtr;
using ir::Expr;

/// The one element of a matrix that a definition reads, if it reads nothing else.
std::optional<Expr> only_read(const passes::StoredDefinition& definition) {
  std::unordered_set<Expr, ir::ExprHash> reads;
  ir::visit(definition.body, [&](const Expr& node) {
    if (node->op == ir::Op::operand) reads.insert(node);
  });
  if (reads.size() != 1 || (*reads.begin())->args.size() != 2) return std::nullopt;
  return *reads.begin();
}

/// For each value of `index` below `count`, the first offset in `packed` that has it, along the axes that it uses.
ConstantPtr offsets_of(const Expr& index, int64_t count, const graph::Constant& packed) {
  const ir::Indices axes = ir::axes_of(ir::make_shape(packed.shape));
  std::vector<int64_t> shape = packed.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = ir::uses(index, axes[axis]) ? shape[axis] : 1;
  const Expr body = ir::cast(DType::i64, ir::at(index, ir::axes_of(ir::make_shape(shape))));
  const graph::Array values = graph::materialize(*graph::derive_constant(DType::i64, shape, body, {}));
  graph::Array offsets(DType::i32, {count});
  for (int64_t position = values.size(); position-- > 0;) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(shape), rest = position, stride = 1; axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * stride;
      stride *= packed.shape[axis];
    }
    const int64_t value = values.at(position).integer;
    if (value >= 0 && value < count) offsets.set(value, {.integer = offset});
  }
  return graph::make_constant(std::move(offsets));
}

int64_t count_of(const graph::Constant& constant) {
  return ir::value_of(ir::element_count(ir::make_shape(constant.shape)));
}

}  // namespace

Expr TiedTables::Tie::element(size_t first, const ir::Indices& at) const {
  const Expr sum = ir::operand(first + 1, DType::i32, {at[0]}) + ir::operand(first + 2, DType::i32, {at[1]});
  const Expr offset = ir::minimum(ir::maximum(ir::cast(DType::index, sum), 0), count_of(*packed) - 1);
  return ir::operand(first, packed->type, ir::unflatten(offset, ir::make_shape(packed->shape)));
}

bool TiedTables::Tie::holds(const ConstantPtr& table, int64_t first_rows) const {
  const ir::Indices at = {ir::axis(0, first_rows), ir::range_variable("column", table->shape[1])};
  const Expr same = ir::cast(DType::i32, ir::equal(ir::operand(0, table->type, at), element(1, at)));
  const graph::Array equal_rows = graph::materialize(*graph::derive_constant(
      DType::i32, {first_rows}, ir::reduce(ir::Op::min, at[1], same), {table, packed, rows, columns}));
  for (int64_t row = 0; row < first_rows; ++row) {
    if (equal_rows.at(row).integer == 0) return false;
  }
  return true;
}

std::optional<TiedTables::Tie> TiedTables::search(const ConstantPtr& table) const {
  for (const plan::Weight& weight : weights_) {
    const ConstantPtr& packed = weight.constant;
    if (weight.looked_up || count_of(*packed) < count_of(*table) || count_of(*packed) > INT32_MAX) continue;
    if (arithmetic_type(packed->type) != arithmetic_type(table->type)) continue;
    const std::optional<passes::StoredDefinition> definition = passes::inline_recipe(packed);
    const std::optional<Expr> read = definition ? only_read(*definition) : std::nullopt;
    if (!definition || !read) continue;
    const std::vector<int64_t>& stored = definition->inputs[(*read)->integer]->shape;
    for (const size_t row : {0, 1}) {
      if (stored[row] != table->shape[0] || stored[1 - row] != table->shape[1]) continue;
      const Tie tie = {packed, offsets_of((*read)->args[row], stored[row], *packed),
                       offsets_of((*read)->args[1 - row], stored[1 - row], *packed)};
      if (tie.holds(table, 1) && tie.holds(table, table->shape[0])) return tie;
    }
  }
  return std::nullopt;
}

std::optional<TiedTables::Tie> TiedTables::tie_of(const ConstantPtr& table) {
  const std::optional<passes::StoredDefinition> definition = passes::inline_recipe(table);
  if (!definition || definition->inputs.size() != 1) return std::nullopt;
  const void* bytes = definition->inputs[0]->stored.bytes().data();
  const std::string text = fmt::format("{} {} {} {}", bytes, name_of(table->type),
                                       ir::to_string(ir::make_shape(table->shape)), ir::to_string(definition->body));
  if (!ties_.contains(text)) ties_[text] = search(table);
  return ties_[text];
}

std::optional<compiler::Compilation> TiedTables::redirect(const compiler::Compilation& compilation) {
  std::optional<compiler::Compilation> result;
  for (graph::OperatorId id = 0; id < std::ssize(compilation.graph.operators); ++id) {
    const graph::Operator& old = compilation.graph.operators[id];
    const ConstantPtr table =
        old.traits().looks_up && !old.inputs.empty() ? compilation.graph[old.inputs[0]].constant : nullptr;
    const std::optional<Tie> tie = table && table->shape.size() == 2 ? tie_of(table) : std::nullopt;
    if (!tie) continue;
    compiler::Compilation& tied = result ? *result : result.emplace(compilation);
    graph::Builder builder(tied.graph);
    const std::vector<graph::TensorId> parts = {builder.constant(tie->packed), builder.constant(tie->rows),
                                                builder.constant(tie->columns)};
    graph::Operator& op = tied.graph.operators[id];
    op.body = ir::rewrite(op.body, [&](const Expr& node) {
      return node->op == ir::Op::operand && node->integer == 0 ? tie->element(old.inputs.size(), node->args) : node;
    });
    op.inputs.insert(op.inputs.end(), parts.begin(), parts.end());

    // Its kernel keeps its key, and so its schedule.
    for (size_t number = 0; number < tied.partition.groups.size(); ++number) {
      fusion::Group& group = tied.partition.groups[number];
      if (std::ranges::count(group.members, id, &fusion::Member::op) == 0) continue;
      group.inputs.insert(group.inputs.end(), parts.begin(), parts.end());
      tied.kernels[tied.kernel_of[number]].workload = schedule::extract(tied.graph, tied.partition, group);
    }
  }
  return result;
}

}  // namespace weft::measure
