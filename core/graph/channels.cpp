#include "graph/channels.h"

#include <ranges>

#include "ir/simplify.h"

namespace weft::graph {

bool changes_signal_rank(const Graph& graph, const Operator& op) {
  if (!op.traits().view || op.body->op != ir::Op::operand) return false;
  const ir::Shape& from = graph[op.inputs[0]].shape;
  const ir::Shape& to = graph[op.output].shape;
  const ir::Shape& signal = from.size() < to.size() ? from : to;
  const ir::Shape& image = from.size() < to.size() ? to : from;
  return signal.size() == 3 && ir::provably_equal(image, {signal[0], signal[1], 1, signal[2]}) &&
         ir::provably_equal(op.body->args[1], ir::axis(1, to[1]));
}

std::vector<bool> channels_last_tensors(const Graph& graph, bool row_major_signals) {
  std::vector<bool> is_last(graph.tensors.size());
  const auto spread = [&](const Operator& op, TensorId input, TensorId from, TensorId to) {
    if (!is_last[from]) return;
    const bool keeps =
        channel_order(op) == ChannelOrder::kept && graph[input].shape.size() == graph[op.output].shape.size();
    if (changes_signal_rank(graph, op) ? !row_major_signals : keeps) is_last[to] = true;
  };
  for (const Operator& op : graph.operators) {
    if (channel_order(op) == ChannelOrder::last) is_last[op.inputs[0]] = is_last[op.output] = true;
    for (const TensorId input : op.inputs) spread(op, input, input, op.output);
  }
  for (const Operator& op : std::views::reverse(graph.operators)) {
    for (const TensorId input : op.inputs) spread(op, input, op.output, input);
  }
  return is_last;
}

}  // namespace weft::graph
