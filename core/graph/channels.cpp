#include "graph/channels.h"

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

bool shares_channel_order(const Graph& graph, const Operator& op, TensorId input) {
  if (changes_signal_rank(graph, op)) return true;
  return channel_order(op) == ChannelOrder::kept && graph[input].shape.size() == graph[op.output].shape.size();
}

}  // namespace weft::graph
