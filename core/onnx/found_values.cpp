// Values that determine a shape, and are known only during a run.

#include <algorithm>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "ir/simplify.h"
#include "onnx/context.h"
#include "onnx/value_range.h"

namespace weft::onnx {
namespace {

using ir::Expr;

/// Files write "to the end" and "to the start" as the extreme integers, which then stand for the extremes that are
/// read.
TensorId within_limit(Context& c, TensorId list) {
  if (c[list].type != DType::i64) return list;
  return c.elementwise("clip", DType::i64, {list}, [](const std::vector<Expr>& in) {
    const auto wide = [](int64_t value) { return ir::integer(value, DType::i64); };
    return select(in[0] >= wide(INT64_MAX), wide(max_found_value),
                  select(in[0] <= wide(-INT64_MAX), wide(-max_found_value), in[0]));
  });
}

}  // namespace

Expr Context::new_symbol(ir::Interval range, int64_t typical) {
  std::string name = symbol_name();
  if (const auto given = dimensions_.find(name); given != dimensions_.end()) {
    const Extent& extent = given->second;
    // The widest range that can be written says only where to tune, and so allows a negative argument too.
    if (extent.min != 0 || extent.max != max_found_value)
      range = {std::max(range.min, extent.min), std::min(range.max, extent.max)};
    check(range.min <= range.max, "`{}` can have no value from {} to {}", name, extent.min, extent.max);
    typical = extent.typical.value_or(typical);
  }
  return found_symbol(std::move(name), range, typical);
}

ir::Shape Context::read(TensorId tensor, ir::Interval range, int64_t typical) {
  const auto count = ir::element_count((*this)[tensor].shape).as_integer();
  if (!count || *count > max_list_length) {
    fail(ErrorKind::unsupported, "`{}` determines a shape, so its own must be fixed, with at most {} elements",
         (*this)[tensor].name, max_list_length);
  }
  ir::Shape symbols;
  for (int64_t i = 0; i < *count; ++i) symbols.push_back(new_symbol(range, typical));
  if (*count > 0) control(graph::Read{cast(tensor, DType::i64), symbols});
  return symbols;
}

ir::Shape Context::extents_of(TensorId tensor) {
  check(is_integer((*this)[tensor].type), "`{}` must hold integers", (*this)[tensor].name);
  return known_.extents(tensor, [&](TensorId source) {
    if (const auto earlier = reads_.find(source); earlier != reads_.end()) return earlier->second.symbols;
    const bool is_flag = (*this)[source].type == DType::boolean;
    const ir::Interval range = is_flag ? ir::Interval{0, 1} : ir::Interval{-max_found_value, max_found_value};
    // What is computed from extents alone, as a scaled image's size is, has a known typical value.
    const auto elements = known_.is_known(source) ? known_.elements(source) : std::nullopt;
    const size_t first_control = graph().controls.size();
    if (!elements || elements->empty())
      return (reads_[source] = {first_control, read(within_limit(*this, source), range, usual_found_value)}).symbols;
    ir::Shape symbols;
    for (const Expr& element : *elements) symbols.push_back(new_symbol(range, typical_value(element, range)));
    control(graph::Read{cast(source, DType::i64), symbols});
    return (reads_[source] = {first_control, symbols}).symbols;
  });
}

Expr Context::as_size(const Expr& value) {
  Expr simple = ir::simplify(value);
  if (!is_found(graph(), simple) || (simple->bounds.min >= 0 && simple->bounds.max <= max_found_extent)) return simple;
  require(simple >= 0, fmt::format("the extent {} is negative", ir::to_string(simple)));
  // A Range's length is never negative, and so gets the same symbol as the extents that come from its limit.
  const Expr size = simple->bounds.min >= 0 ? simple : ir::simplify(ir::maximum(simple, 0));
  if (size->bounds.max <= max_found_extent) return simple->bounds.min >= 0 ? simple : size;
  // Arithmetic on sizes is bounded by theirs.
  const auto is_unbounded = [](const Expr& node) { return ir::is_symbol(node) && node->bounds.max > max_found_extent; };
  if (!ir::any_of(size, is_unbounded)) return simple->bounds.min >= 0 ? simple : size;
  const auto [entry, added] = sizes_.try_emplace(size);
  if (added) {
    // The inputs' ranges bound what is computed from their extents alone, as a scaled image's size is.
    const ir::Interval range = value_range(ir::rewrite(size, [&](const Expr& node) {
      for (const auto& [source, read] : reads_) {
        const auto place = std::ranges::find(read.symbols, node);
        if (place == read.symbols.end() || !known_.is_known(source)) continue;
        const auto elements = known_.elements(source);
        if (!elements) break;
        return ir::variable(node->name, DType::index, value_range(elements->at(place - read.symbols.begin())));
      }
      return node;
    }));
    const Expr symbol =
        new_symbol(as_extent_range({std::max(range.min, size->bounds.min), range.max}), ir::value_of(size));
    entry->second = {control(graph::Assign{{symbol}, {size}}), {symbol}};
  }
  return entry->second.symbols[0];
}

Expr Context::condition_of(TensorId tensor) {
  if (const auto elements = known_.is_known(tensor, true) ? known_.elements(tensor) : std::nullopt) {
    const Expr& condition = elements->front();
    if (!ir::any_of(condition, [](const Expr& node) { return is_float(node->type); })) return ir::simplify(condition);
  }
  if (!reads_.contains(tensor)) reads_[tensor] = {graph().controls.size(), read(tensor, {0, 1}, 1)};
  return ir::not_equal(reads_[tensor].symbols[0], 0);
}

void Context::leave_region(size_t first_control) {
  const auto is_inside = [&](const auto& entry) { return entry.second.control >= first_control; };
  std::erase_if(reads_, is_inside);
  std::erase_if(sizes_, is_inside);
}

void Context::roll_back(const Checkpoint& checkpoint) {
  Builder::roll_back(checkpoint);
  known_.roll_back(checkpoint);
  leave_region(checkpoint.controls);
}

}  // namespace weft::onnx
