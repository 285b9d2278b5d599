// A packing is any formula, so it is not inverted. It is run on probes, to see where the matrix's first row and first
// column go. The rest is taken to follow from those, and then every element is compared.

#include "measure/tied_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "graph/builder.h"
#include "graph/interpreter.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "passes/codes.h"
#include "passes/passes.h"

namespace weft::measure {
namespace {

using graph::Array;
using graph::ConstantPtr;
using ir::Expr;
using ir::Op;
using Tie = TiedTables::Tie;

/// A smaller table costs less than the offsets that would replace it.
constexpr int64_t least_elements = 1 << 14;

int64_t count_of(const graph::Constant& constant) {
  return ir::value_of(ir::element_count(ir::make_shape(constant.shape)));
}

bool have_same_bytes(const Array& one, const Array& other) {
  const std::span<const std::byte> bytes = one.bytes();
  return one.type() == other.type() && bytes.size() == other.bytes().size() &&
         (bytes.data() == other.bytes().data() || std::memcmp(bytes.data(), other.bytes().data(), bytes.size()) == 0);
}

/// The recipe with `probe` in place of the stored values; the same recipe if it does not read them.
ConstantPtr with_probe(const ConstantPtr& recipe, const Array& stored, const Array& probe) {
  if (!recipe->body.defined()) {
    const bool is_it = recipe->shape == stored.shape() && have_same_bytes(recipe->stored, stored);
    return is_it ? graph::make_constant(probe) : recipe;
  }
  graph::Constant copy = *recipe;
  for (ConstantPtr& input : copy.inputs) input = with_probe(input, stored, probe);
  return copy.inputs == recipe->inputs ? recipe : std::make_shared<const graph::Constant>(std::move(copy));
}

/// Looks for one stored matrix in a packed weight that is made from it.
class Search {
 public:
  Search(Array stored, int64_t rows)
      : stored_(std::move(stored)),
        probe_(stored_.type(), stored_.shape()),
        in_element_(stored_.type() == DType::u8 ? 2 : 1),
        rows_(rows),
        columns_(stored_.size() * in_element_ / rows) {}

  /// `position` is the stored element that an element of the table is.
  std::optional<Tie> tie_to(const ConstantPtr& packed, const Expr& position) {
    const bool holds_floats = is_float(packed->type);
    if (holds_floats ? !is_float(stored_.type()) : packed->type != DType::u32) return std::nullopt;
    field_bits_ = in_element_ == 2 ? 4 : 32;
    in_word_ = holds_floats ? 1 : 32 / field_bits_;
    if (count_of(*packed) * in_word_ > INT32_MAX) return std::nullopt;

    const std::vector<int64_t> places = places_of_edge(*with_probe(packed, stored_, probe_));
    if (std::ranges::count(places, -1) > 0) return std::nullopt;
    Array rows(DType::i32, {rows_});
    Array columns(DType::i32, {columns_});
    for (int64_t i = 0; i < rows_; ++i) rows.set(i, {.integer = places[i]});
    for (int64_t j = 1; j < columns_; ++j) columns.set(j, {.integer = places[rows_ - 1 + j] - places[0]});
    const Expr low = field(*packed, position, 0);
    return Tie{packed, graph::make_constant(rows), graph::make_constant(columns),
               holds_floats       ? low
               : in_element_ == 1 ? ir::bitcast(DType::f32, low)
                                  : ir::cast(DType::u8, low + field(*packed, position, 1) * 16)};
  }

 private:
  /// The edge is the first column and then the rest of the first row, numbered from 1. Its fields whose numbers have
  /// one of these bits become 1, and the others 0.
  void mark_edge(int64_t bits) {
    for (int64_t number = 1; number < rows_ + columns_; ++number) {
      const int64_t field = number <= rows_ ? (number - 1) * columns_ : number - rows_;
      const int64_t mark = (number & bits) != 0 ? 1 : 0;
      const int64_t value = field % in_element_ == 0 ? mark : probe_.at(field / 2).integer + 16 * mark;
      probe_.set(field / in_element_, ir::convert({.integer = value}, DType::i64, probe_.type()));
    }
  }

  bool differs(ir::Scalar one, ir::Scalar other, int64_t place) const {
    const auto changes = static_cast<uint64_t>(one.integer ^ other.integer);
    return (in_word_ == 1 ? changes : changes >> place % in_word_ * field_bits_ & 15U) != 0;
  }

  /// For each field of the edge, its first place among the packed fields, or -1.
  std::vector<int64_t> places_of_edge(const graph::Constant& probed) {
    mark_edge(0);
    const Array blank = graph::materialize(probed);
    mark_edge(-1);
    const Array marked = graph::materialize(probed);
    const std::span<const std::byte> before = blank.bytes();
    const std::span<const std::byte> after = marked.bytes();
    const int64_t size = size_of(probed.type);
    std::vector<int64_t> places;
    std::vector<int64_t> words;
    for (int64_t byte = 0; byte < std::ssize(before); ++byte) {
      if (before[byte] == after[byte]) continue;
      const int64_t word = byte / size;
      for (int64_t place = word * in_word_; place < (word + 1) * in_word_; ++place) {
        if (!differs(blank.at(word), marked.at(word), place)) continue;
        places.push_back(place);
        words.push_back(word);
      }
      byte = (word + 1) * size - 1;
    }

    std::vector<int64_t> numbers(places.size());
    for (int64_t bit = 1; bit < rows_ + columns_; bit *= 2) {
      mark_edge(bit);
      const std::vector<ir::Scalar> values = graph::Interpreter({}, true).at(probed, words);
      for (size_t i = 0; i < places.size(); ++i)
        numbers[i] += differs(blank.at(words[i]), values[i], places[i]) ? bit : 0;
    }
    std::vector<int64_t> result(rows_ + columns_ - 1, -1);
    for (size_t i = places.size(); i-- > 0;) {
      if (numbers[i] > 0 && numbers[i] <= std::ssize(result)) result[numbers[i] - 1] = places[i];
    }
    return result;
  }

  Expr field(const graph::Constant& packed, const Expr& position, int64_t part) const {
    const int64_t in_row = columns_ / in_element_;
    const Expr sum = ir::operand(1, DType::i32, {ir::simplify(position / in_row)}) +
                     ir::operand(2, DType::i32, {ir::simplify(position % in_row * in_element_ + part)});
    const Expr place = ir::minimum(ir::maximum(ir::cast(DType::index, sum), 0), count_of(packed) * in_word_ - 1);
    Expr word = ir::operand(0, packed.type, ir::unflatten(place / in_word_, ir::make_shape(packed.shape)));
    if (in_word_ == 1) return word;
    return binary(Op::bit_and, binary(Op::shift_right, word, ir::cast(DType::u32, place % in_word_ * field_bits_)), 15);
  }

  Array stored_;
  Array probe_;  ///< Recipes share its bytes, and so see each marking.
  int64_t in_element_;
  int64_t rows_;
  int64_t columns_;
  int64_t field_bits_ = 0;
  int64_t in_word_ = 1;
};

/// The tie's element at `indices`, for an operator whose inputs hold the tie's three from `first` on.
Expr element_at(const Tie& tie, size_t first, const ir::Indices& indices) {
  const Expr renumbered = ir::rewrite(tie.element, [&](const Expr& node) {
    return node->op == Op::operand ? ir::operand(first + node->integer, node->type, node->args) : node;
  });
  return ir::at(renumbered, indices);
}

bool holds(const Tie& tie, const ConstantPtr& table, int64_t rows) {
  const Expr column = ir::range_variable("column", count_of(*table) / rows);
  const ir::Indices at =
      ir::unflatten(ir::axis(0, rows) * (count_of(*table) / rows) + column, ir::make_shape(table->shape));
  const Expr same = ir::cast(DType::i32, ir::equal(ir::operand(0, table->type, at), element_at(tie, 1, at)));
  const Array equal_rows = graph::materialize(*graph::derive_constant(
      DType::i32, {rows}, ir::reduce(Op::min, column, same), {table, tie.packed, tie.rows, tie.columns}));
  for (int64_t row = 0; row < rows; ++row) {
    if (equal_rows.at(row).integer == 0) return false;
  }
  return true;
}

/// How many rows the table has that an operator looks up, or widens from codes for a lookup; else 0.
int64_t rows_looked_up(const graph::Graph& graph, const graph::Uses& uses, const graph::Operator& op) {
  const auto looks_up = [&](graph::OperatorId reader) { return graph.operators[reader].traits().looks_up; };
  const bool widens = op.label == passes::widening_label && std::ranges::all_of(uses.readers[op.output], looks_up);
  if (op.inputs.empty() || (!widens && !op.traits().looks_up)) return 0;
  const ir::Shape& table = graph[widens ? op.output : op.inputs[0]].shape;
  return table.size() == 2 ? table[0].as_integer().value_or(0) : 0;
}

}  // namespace

std::optional<Tie> TiedTables::tie_of(const ConstantPtr& table, int64_t rows) {
  if (count_of(*table) < least_elements || count_of(*table) % rows != 0) return std::nullopt;
  const std::optional<passes::StoredDefinition> definition = passes::inline_recipe(table);
  if (!definition || definition->body->op != Op::operand || definition->inputs.size() != 1) return std::nullopt;
  const Array& stored = definition->inputs[0]->stored;
  const bool suits =
      stored.type() == DType::u8 ? table->type == DType::u8 : arithmetic_type(stored.type()) == DType::f32;
  if (!suits || stored.size() != count_of(*table)) return std::nullopt;
  const Expr position = ir::flatten(definition->body->args, ir::make_shape(stored.shape()));
  const auto [entry, is_new] = ties_.try_emplace(fmt::format(
      "{} {} {}", static_cast<const void*>(stored.bytes().data()), name_of(table->type), ir::to_string(position)));
  if (!is_new) return entry->second;

  for (const plan::Weight& weight : weights_) {
    if (weight.looked_up || !weight.constant->body.defined()) continue;
    if (with_probe(weight.constant, stored, stored) == weight.constant) continue;
    std::optional<Tie> tie =
        Search(stored, stored.shape().size() > 1 ? stored.shape()[0] : rows).tie_to(weight.constant, position);
    if (tie && holds(*tie, table, rows)) return entry->second = std::move(tie);
  }
  return std::nullopt;
}

std::optional<compiler::Compilation> TiedTables::redirect(const compiler::Compilation& compilation) {
  const graph::Uses uses(compilation.graph);
  std::optional<compiler::Compilation> result;
  for (graph::OperatorId id = 0; id < std::ssize(compilation.graph.operators); ++id) {
    const graph::Operator& old = compilation.graph.operators[id];
    const int64_t rows = rows_looked_up(compilation.graph, uses, old);
    for (int64_t input = 0; rows > 0 && input < std::ssize(old.inputs); ++input) {
      const ConstantPtr& table = compilation.graph[old.inputs[input]].constant;
      const std::optional<Tie> tie = table ? tie_of(table, rows) : std::nullopt;
      if (!tie) continue;
      compiler::Compilation& tied = result ? *result : result.emplace(compilation);
      graph::Builder builder(tied.graph);
      const std::vector<graph::TensorId> parts = {builder.constant(tie->packed), builder.constant(tie->rows),
                                                  builder.constant(tie->columns)};
      graph::Operator& op = tied.graph.operators[id];
      op.body = ir::rewrite(op.body, [&](const Expr& node) {
        return node->op == Op::operand && node->integer == input ? element_at(*tie, op.inputs.size(), node->args)
                                                                 : node;
      });
      op.inputs.insert(op.inputs.end(), parts.begin(), parts.end());

      // Its kernel keeps its key, and so its schedule.
      for (size_t number = 0; number < tied.partition.groups.size(); ++number) {
        fusion::Group& group = tied.partition.groups[number];
        if (std::ranges::count(group.members, id, &fusion::Member::op) == 0) continue;
        for (const graph::TensorId part : parts) {
          if (std::ranges::count(group.inputs, part) == 0) group.inputs.push_back(part);
        }
        tied.kernels[tied.kernel_of[number]].workload = schedule::extract(tied.graph, tied.partition, group);
      }
    }
  }
  return result;
}

}  // namespace weft::measure
