#include "decoder/positions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/evaluate.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::decoder {
namespace {

using graph::Array;
using ir::Expr;

/// Old exporters mask with -10,000, which leaves no weight in float32 either.
constexpr double hiding_bias = -9000;

bool has_moving_symbol(const Expr& expr) {
  return std::ranges::any_of(ir::free_variables(expr), [](const Expr& variable) {
    return ir::is_symbol(variable) && variable->name != new_symbol;
  });
}

int64_t count_of(const std::vector<int64_t>& shape, size_t first, size_t end) {
  return std::accumulate(shape.begin() + static_cast<ptrdiff_t>(first), shape.begin() + static_cast<ptrdiff_t>(end),
                         int64_t{1}, std::multiplies());
}

/// Calls `action` with each run of bytes of `piece`, and the offset in `table` of the same tokens, from `first` on.
void for_runs(const Array& piece, const Array& table, size_t axis, int64_t first,
              const std::function<void(std::span<const std::byte>, size_t)>& action) {
  const std::vector<int64_t>& shape = piece.shape();
  const int64_t token_bytes = count_of(shape, axis + 1, shape.size()) * size_of(piece.type());
  const int64_t run = shape[axis] * token_bytes;
  for (int64_t outer = 0; outer < count_of(shape, 0, axis); ++outer) {
    action(piece.bytes().subspan(outer * run, run), (outer * table.shape()[axis] + first) * token_bytes);
  }
}

}  // namespace

std::optional<size_t> token_axis_of(const ir::Shape& shape) {
  std::optional<size_t> found;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].as_integer()) continue;
    if (found || !ir::is_symbol(shape[axis]) || shape[axis]->name != new_symbol) return std::nullopt;
    found = axis;
  }
  return found;
}

Positions::Positions(graph::Graph graph, int64_t context, int64_t most_new)
    : graph_(std::move(graph)),
      context_(context),
      piece_(std::min(most_new, context)),
      on_data_(graph_.tensors.size()),
      moves_(graph_.tensors.size()) {
  for (const graph::Port& port : graph_.inputs) on_data_[port.tensor] = true;
  graph_.inputs.clear();
  for (const graph::Operator& op : graph_.operators) {
    on_data_[op.output] = std::ranges::any_of(op.inputs, [&](TensorId input) { return depends_on_data(input); });
    const auto passes_on = [&](TensorId input) { return moves(input) && !depends_on_data(op.output); };
    moves_[op.output] = has_moving_symbol(op.body) || std::ranges::any_of(graph_[op.output].shape, has_moving_symbol) ||
                        std::ranges::any_of(op.inputs, passes_on);
  }
}

void Positions::refuse(TensorId tensor, std::string_view complaint) const {
  fail(ErrorKind::unsupported, "`{}` {}", graph_[tensor].name, complaint);
}

ir::SymbolValues Positions::point(int64_t past, int64_t fresh) const {
  return {{past_symbol, std::min(past, context_ - piece_)}, {new_symbol, std::min(fresh, piece_)}};
}

std::vector<ir::SymbolValues> Positions::probes() const {
  return {point(0, 5), point(1, 1), point(3, 4), point(context_ / 3 + 1, 3), point(context_, 2)};
}

Array Positions::values_at(TensorId tensor, const ir::SymbolValues& symbols) {
  graph_.outputs = {{"", tensor}};
  return graph::evaluate(graph_, {}, symbols)[0];
}

std::vector<double> Positions::all_at(TensorId tensor, const ir::SymbolValues& symbols) const {
  std::vector<int64_t> elements(ir::value_of(ir::element_count(graph_[tensor].shape), symbols));
  std::iota(elements.begin(), elements.end(), 0);
  return graph::evaluate_at(graph_, {}, tensor, elements, symbols);
}

void Positions::check_context() const {
  for (const graph::Requirement& requirement : graph_.requirements) {
    if (ir::value_of(requirement.condition, last_point()) != 0) continue;
    fail(ErrorKind::invalid, "the model cannot take a context of {} tokens: {}", context_, requirement.message);
  }
  const auto is_operand = [](const Expr& node) { return node->op == ir::Op::operand; };
  for (const graph::Operator& op : graph_.operators) {
    if (depends_on_data(op.output) || !op.traits().looks_up || !is_operand(op.body) || op.inputs.size() != 2) continue;
    const TensorId table = op.inputs[op.body->integer];
    const TensorId indices = op.inputs[1 - op.body->integer];
    const auto axis = std::ranges::find_if(op.body->args, [&](const Expr& arg) { return ir::any_of(arg, is_operand); });
    if (!moves(indices) || axis == op.body->args.end()) continue;
    const int64_t rows = ir::value_of(graph_[table].shape[axis - op.body->args.begin()], last_point());
    const int64_t last = ir::value_of(ir::element_count(graph_[indices].shape), last_point()) - 1;
    const auto row = static_cast<int64_t>(graph::evaluate_at(graph_, {}, indices, {last}, last_point())[0]);
    if (row < rows) continue;
    fail(ErrorKind::invalid, "a context of {} tokens is more than the {} that the model has positions for, in `{}`",
         context_, context_ - 1 - (row - rows), graph_[table].name);
  }
}

PositionTable Positions::tabulate(TensorId tensor) {
  const std::optional<size_t> axis = token_axis_of(graph_[tensor].shape);
  if (!axis)
    refuse(tensor, "changes with the length of the sequence, and is neither a mask nor a value for each token");
  std::vector<int64_t> shape = ir::values_of(graph_[tensor].shape);
  shape[*axis] = context_;
  Array table(graph_[tensor].type, shape);
  const std::span<std::byte> bytes = table.mutable_bytes();
  for (int64_t first = 0; first < context_; first += piece_) {
    const ir::SymbolValues symbols = point(first, piece_);
    for_runs(values_at(tensor, symbols), table, *axis, symbols.at(past_symbol),
             [&](std::span<const std::byte> run, size_t offset) { std::ranges::copy(run, &bytes[offset]); });
  }
  for (const ir::SymbolValues& symbols : probes()) {
    for_runs(values_at(tensor, symbols), table, *axis, symbols.at(past_symbol),
             [&](std::span<const std::byte> run, size_t offset) {
               if (std::ranges::equal(run, bytes.subspan(offset, run.size()))) return;
               refuse(tensor,
                      "depends on the length of the sequence as well as on a token's position, so cached keys would "
                      "go stale. A shorter context may avoid that");
             });
  }
  return {graph::make_constant(std::move(table)), *axis};
}

std::vector<std::vector<double>> Positions::rows_at(TensorId bias, const ir::SymbolValues& symbols,
                                                    int64_t query) const {
  std::vector<int64_t> shape = ir::values_of(graph_[bias].shape, symbols);
  if (shape.size() < 2) shape.insert(shape.begin(), 2 - shape.size(), 1);
  const int64_t keys = symbols.at(past_symbol) + symbols.at(new_symbol);
  const int64_t queries = shape[shape.size() - 2];
  const int64_t heads = count_of(shape, 0, shape.size() - 2);
  std::vector<int64_t> elements;
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t key = 0; key < keys; ++key) {
      elements.push_back((head * queries + query % queries) * shape.back() + key % shape.back());
    }
  }
  const std::vector<double> values = graph::evaluate_at(graph_, {}, bias, elements, symbols);
  std::vector<std::vector<double>> rows;
  for (auto row = values.begin(); row != values.end(); row += keys) rows.emplace_back(row, row + keys);
  return rows;
}

Visibility Positions::visibility(TensorId bias, const std::optional<graph::CachedAttention>& known) const {
  if (depends_on_data(bias)) refuse(bias, "is a mask that depends on the tokens");
  const int64_t reach = known && known->window > 0 ? std::min(known->window, context_) : context_;
  const auto relative = [&](const std::vector<double>& row, int64_t position, int64_t key) {
    return row[key] - (known && known->has_sinks ? 0 : row[position]);
  };

  // The last query of a full context has a key at every distance.
  const std::vector<std::vector<double>> last = rows_at(bias, last_point(), piece_ - 1);
  int64_t seen = 0;
  while (seen < reach && relative(last[0], context_ - 1, context_ - 1 - seen) > hiding_bias) ++seen;
  std::vector<double> table(last.size() * context_);
  for (size_t head = 0; head < last.size(); ++head) {
    for (int64_t distance = 0; distance < seen; ++distance) {
      table[head * context_ + distance] = relative(last[head], context_ - 1, context_ - 1 - distance);
    }
  }

  const double precision = is_half(graph_[bias].type) ? 1e-2 : 1e-5;
  const auto check = [&](const std::vector<std::vector<double>>& rows, int64_t position) {
    for (size_t head = 0; head < rows.size(); ++head) {
      const std::vector<double>& row = rows[head];
      const int64_t end = known ? position + 1 : std::ssize(row);
      for (int64_t key = std::max<int64_t>(position + 1 - reach, 0); key < end; ++key) {
        const double value = relative(row, position, key);
        const double slack = precision * (std::abs(row[key]) + std::abs(last[head].back()) + std::abs(value));
        const bool is_seen = key <= position && position - key < seen;
        const bool fits =
            is_seen ? value > hiding_bias && std::abs(value - table[head * context_ + position - key]) <= slack
                    : value <= hiding_bias;
        if (!fits || seen == 0) refuse(bias, "is not a causal mask, a window or a bias by the distance between tokens");
      }
    }
  };
  check(last, context_ - 1);
  for (const ir::SymbolValues& symbols : probes()) {
    for (const int64_t query : {int64_t{0}, symbols.at(new_symbol) - 1}) {
      check(rows_at(bias, symbols, query), symbols.at(past_symbol) + query);
    }
  }
  Visibility result{.window = seen < context_ ? seen : 0};
  if (std::ranges::any_of(table, [](double value) { return value != 0; })) {
    result.bias = graph::make_constant(Array::of(DType::f32, {std::ssize(last), context_}, table));
  }
  return result;
}

std::optional<std::pair<int64_t, Array>> Positions::switch_of(TensorId test, int64_t near) {
  if (depends_on_data(test) || ir::element_count(graph_[test].shape).as_integer() != 1) return std::nullopt;
  const Array when_short = values_at(test, point(0, 1));
  const auto is_long = [&](const ir::SymbolValues& at) { return all_at(test, at)[0] != when_short.real_at(0); };
  const auto ending_at = [&](int64_t total, int64_t fresh) {
    const int64_t past = std::clamp<int64_t>(total - fresh, 0, context_ - piece_);
    return point(past, total - past);
  };
  for (int64_t length = near - 1; length <= near + 1 && length < context_; ++length) {
    std::vector<ir::SymbolValues> points = probes();
    for (const int64_t total : {length, length + 1, context_}) {
      points.insert(points.end(), {ending_at(total, 1), ending_at(total, piece_)});
    }
    const auto fits = [&](const ir::SymbolValues& at) {
      return is_long(at) == (at.at(past_symbol) + at.at(new_symbol) > length);
    };
    if (std::ranges::all_of(points, fits)) return std::pair(length, when_short);
  }
  return std::nullopt;
}

void Positions::require_total(TensorId tensor) const {
  for (const ir::SymbolValues& symbols : probes()) {
    const auto total = static_cast<double>(symbols.at(past_symbol) + symbols.at(new_symbol));
    if (depends_on_data(tensor) || all_at(tensor, symbols) != std::vector{total}) {
      refuse(tensor, "is not the number of past and new tokens");
    }
  }
}

void Positions::require_uniform(TensorId bias) const {
  if (depends_on_data(bias)) refuse(bias, "is a mask that depends on the tokens");
  const std::vector<double> values = all_at(bias, point(3, 4));
  if (std::ranges::count(values, values.at(0)) != std::ssize(values))
    refuse(bias, "weighs the source's tokens unequally");
}

}  // namespace weft::decoder
