#include "graph/kinds/recurrence.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "graph/builder.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

using Gates = std::array<double, 4>;

/// Takes one unit a step on. `given` is the sequence's part of each gate, and `summed` the hidden state's.
void advance(Recurrence::Cell cell, const Gates& given, const Gates& summed, double bias, double& hidden,
             double& memory) {
  const auto gate = [&](size_t number) { return given[number] + summed[number]; };
  switch (cell) {
    case Recurrence::Cell::tanh: hidden = std::tanh(gate(0)); break;
    case Recurrence::Cell::relu: hidden = std::max(gate(0), 0.0); break;
    case Recurrence::Cell::gru:
      hidden = std::lerp(std::tanh(given[2] + sigmoid(gate(1)) * (summed[2] + bias)), hidden, sigmoid(gate(0)));
      break;
    case Recurrence::Cell::lstm:
      memory = sigmoid(gate(2)) * memory + sigmoid(gate(0)) * std::tanh(gate(3));
      hidden = sigmoid(gate(1)) * std::tanh(memory);
  }
}

}  // namespace

TensorId Builder::recurrence(std::vector<TensorId> inputs, Recurrence attributes) {
  constexpr std::array labels = {"rnn", "relu_rnn", "gru", "lstm"};
  const Tensor x = graph_[inputs[0]];
  ir::Shape shape = graph_[inputs[3]].shape;
  shape[0] = x.shape[0] + shape[0];
  return procedure(labels.at(static_cast<size_t>(attributes.cell)), attributes, x.type, std::move(shape),
                   std::move(inputs), attributes.reverse ? "reverse" : "");
}

double Recurrence::flops(const Graph& graph, const Operator& op) {
  return 2 * count_of(graph[op.inputs[0]].shape) * count_of({graph[op.output].shape[3]});
}

std::optional<Form> Recurrence::form(const Graph& graph, const Operator& op) const {
  return Form{"recurrence",
              operands_of(graph, op),
              {{"gates", gates()}, {"relu", ir::boolean(cell == Cell::relu)}, {"reverse", ir::boolean(reverse)}}};
}

void Recurrence::run(const std::vector<Array>& inputs, Array& result) const {
  const Array& x = inputs[0];
  const Array& initial = inputs[3];
  const int64_t steps = x.shape()[0];
  const int64_t states = initial.shape()[0];
  const int64_t directions = initial.shape()[2];
  const int64_t units = initial.shape()[3];
  const int64_t rows = initial.shape()[1] * directions;
  std::vector<double> weights(inputs[1].size());
  for (int64_t i = 0; i < inputs[1].size(); ++i) weights[i] = inputs[1].real_at(i);

  for (int64_t row = 0; row < rows; ++row) {
    const int64_t direction = row % directions;
    const int64_t length = std::min(inputs[4].at(row / directions).integer, steps);
    if (length <= 0) continue;
    const auto place = [&](int64_t step, int64_t unit) { return (step * rows + row) * units + unit; };
    std::vector<double> state(2 * units);
    for (int64_t i = 0; i < states * units; ++i) state[i] = initial.real_at(place(i / units, i % units));
    for (int64_t step = 0; step < length; ++step) {
      const int64_t position = reverse || direction == 1 ? length - 1 - step : step;
      const std::vector<double> before(state.begin(), state.begin() + units);
      for (int64_t unit = 0; unit < units; ++unit) {
        Gates given = {};
        Gates summed = {};
        for (int64_t gate = 0; gate < gates(); ++gate) {
          given[gate] = x.real_at(((position * rows + row) * gates() + gate) * units + unit);
          const double* own = &weights[((direction * gates() + gate) * units + unit) * units];
          summed[gate] = std::inner_product(before.begin(), before.end(), own, 0.0);
        }
        advance(cell, given, summed, inputs[2].real_at(direction * units + unit), state[unit], state[units + unit]);
        result.set(place(position, unit), {.real = state[unit]});
      }
    }
    for (int64_t i = 0; i < states * units; ++i) result.set(place(steps + i / units, i % units), {.real = state[i]});
  }
}

}  // namespace weft::graph
