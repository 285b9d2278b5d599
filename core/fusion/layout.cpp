#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "fusion/draft.h"
#include "fusion/view.h"
#include "graph/channels.h"
#include "ir/shape.h"

namespace weft::fusion {
namespace {

using graph::Operator;
using graph::OperatorId;
using graph::TensorId;

/// Innermost last.
std::vector<size_t> dimension_order(const Draft& draft, TensorId tensor) {
  std::vector<size_t> order(draft.graph[tensor].shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (draft.is_internal(tensor) && draft.tensor(tensor).channels_last) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  return order;
}

/// Where `part` starts along the axis of the concatenation `op`.
ir::Expr start_of(const Draft& draft, const Operator& op, TensorId part) {
  ir::Expr start = 0;
  for (const TensorId input : op.inputs) {
    if (input == part) break;
    start = start + draft.graph[input].shape[op.as<graph::Concat>()->axis];
  }
  return start;
}

bool can_write_in_place(const Draft& draft, const Operator& op) {
  if (draft.tensor(op.output).stored) return false;
  const DType type = draft.graph[op.output].type;
  const size_t axis = op.as<graph::Concat>()->axis;
  const ir::Expr stride = layout_of(draft, op.output).strides[axis];
  size_t free_parts = 0;
  for (const TensorId part : op.inputs) {
    if (!draft.is_internal(part) || draft.graph[part].type != type || draft.tensor(part).concatenation >= 0 ||
        std::count(op.inputs.begin(), op.inputs.end(), part) > 1 ||
        !ir::provably_multiple(start_of(draft, op, part) * stride, row_alignment / size_of(type))) {
      return false;
    }
    if (draft.op(draft.producer(part)).block != op.block) return false;
    const OperatorDecisions& producer = draft.decisions(draft.producer(part));
    if (producer.in_place && draft.op(draft.producer(part)).as<graph::Concat>()->axis != axis) return false;
    if (producer.in_place || producer.anchor >= 0) ++free_parts;
  }
  // Each other part needs a kernel to copy it, where the concatenation itself needs one at most.
  return free_parts + 1 >= op.inputs.size() && free_parts > 0;
}

}  // namespace

void choose_dimension_orders(Draft& draft) {
  const std::vector<bool> is_last = graph::channels_last_tensors(draft.graph, draft.overrides.row_major_signals);
  for (TensorId id = 0; id < std::ssize(is_last); ++id) {
    if (is_last[id]) draft.tensor(id).channels_last = true;
  }
}

void place_concatenations(Draft& draft) {
  for (OperatorId id = 0; id < draft.operator_count(); ++id) {
    const Operator& op = draft.op(id);
    if (!op.as<graph::Concat>() || !can_write_in_place(draft, op)) continue;
    if (!draft.chooser.choose("concatenate_in_place", draft.graph, op, true)) continue;
    draft.decisions(id).in_place = true;
    draft.store(op.output, {fmt::format("{} is a concatenation that costs no kernel: its {} parts are written into it.",
                                        draft.quoted(op.output), op.inputs.size())});
    for (const TensorId part : op.inputs) {
      draft.tensor(part).concatenation = id;
      draft.store(part, {fmt::format("{} is written straight into its slice of the concatenation {}.",
                                     draft.quoted(part), draft.quoted(op.output))});
    }
  }
}

Layout layout_of(const Draft& draft, TensorId tensor) {
  Layout layout{tensor};
  std::vector<std::pair<size_t, ir::Expr>> starts;
  while (draft.tensor(layout.storage).concatenation >= 0) {
    const Operator& op = draft.op(draft.tensor(layout.storage).concatenation);
    starts.emplace_back(op.as<graph::Concat>()->axis, start_of(draft, op, layout.storage));
    layout.storage = op.output;
  }

  const graph::Tensor& whole = draft.graph[layout.storage];
  const std::vector<size_t> order = dimension_order(draft, layout.storage);
  const int64_t unit = draft.tensor(layout.storage).padded ? row_alignment / size_of(whole.type) : 1;
  layout.strides.resize(order.size());
  layout.span = 1;
  for (size_t i = order.size(); i-- > 0;) {
    const ir::Expr& extent = whole.shape[order[i]];
    layout.strides[order[i]] = layout.span;
    layout.span = ir::simplify(layout.span * (i + 1 == order.size() ? ir::ceil_div(extent, unit) * unit : extent));
  }
  if (layout.storage == tensor) return layout;

  for (const auto& [axis, start] : starts) layout.offset = ir::simplify(layout.offset + start * layout.strides[axis]);
  ir::Indices last;
  for (const ir::Expr& extent : draft.graph[tensor].shape) last.push_back(extent - 1);
  layout.span = ir::simplify(ir::maximum(ir::offset_of(last, layout.strides) + 1, 0));
  return layout;
}

}  // namespace weft::fusion
