#include "graph/kinds/recurrence.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "graph/builder.h"
#include "graph/kinds/rounding_recurrence.h"
#include "graph/kinds/toolkit.h"

namespace weft::graph {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// A GRU that applies its reset gate before the matmul has no bias under that gate, and no input for one.
bool lacks_bias(const auto& inputs) { return inputs.size() == 4; }
/// The input with the first states. The sequences' lengths follow it.
size_t states_input(const auto& inputs) { return lacks_bias(inputs) ? 2 : 3; }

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

/// As dynamic quantisation leaves them.
std::vector<double> rounded(std::vector<double> values, double levels) {
  double below = 0;
  double above = 0;
  for (const double value : values) {
    below = std::max(below, -value);
    above = std::max(above, value);
  }
  const double scale = below + above == 0 ? 1 : (below + above) / levels;
  const double zero = std::nearbyint(below / scale);
  for (double& value : values) value = std::clamp(std::nearbyint(value / scale), -zero, levels - zero) * scale;
  return values;
}

}  // namespace

bool rounds_its_state(const Operator& op) { return op.as<Recurrence>() != nullptr && op.inputs.size() > levels_input; }

TensorId Builder::recurrence(std::vector<TensorId> inputs, Recurrence attributes) {
  constexpr std::array labels = {"rnn", "relu_rnn", "gru", "lstm"};
  const Tensor x = graph_[inputs[0]];
  ir::Shape shape = graph_[inputs[states_input(inputs)]].shape;
  shape[0] = x.shape[0] + shape[0];
  return procedure(labels.at(static_cast<size_t>(attributes.cell)), attributes, x.type, std::move(shape),
                   std::move(inputs), attributes.reverse ? "reverse" : "");
}

double Recurrence::flops(const Graph& graph, const Operator& op) {
  return 2 * count_of(graph[op.inputs[0]].shape) * count_of({graph[op.output].shape[3]});
}

std::optional<Form> Recurrence::form(const Graph& graph, const Operator& op) const {
  // A form of its own keeps the other kind of GRU from templates that do not know it.
  const bool resets_first = lacks_bias(op.inputs);
  const char* name = resets_first ? "reset_first_recurrence" : "recurrence";
  if (rounds_its_state(op)) name = "rounding_recurrence";
  Form result{name,
              operands_of(graph, op),
              {{"gates", gates()},
               {"relu", ir::boolean(cell == Cell::relu)},
               {"reverse", ir::boolean(reverse)},
               {"resets_first", ir::boolean(resets_first)}}};
  const ir::Shape& weights = graph[op.inputs[1]].shape;
  if (resets_first) result.operands.insert(result.operands.begin() + 2, {.shape = {weights[0], weights[2]}});
  return result;
}

void Recurrence::run(const std::vector<Array>& inputs, Array& result) const {
  const Array& x = inputs[0];
  const Array& initial = inputs[states_input(inputs)];
  const Array& lengths = inputs[states_input(inputs) + 1];
  const bool resets_first = lacks_bias(inputs);
  const int64_t steps = x.shape()[0];
  const int64_t states = initial.shape()[0];
  const int64_t directions = initial.shape()[2];
  const int64_t units = initial.shape()[3];
  const int64_t batch = initial.shape()[1];
  std::vector<double> weights(inputs[1].size());
  for (int64_t i = 0; i < inputs[1].size(); ++i) weights[i] = inputs[1].real_at(i);
  const auto length = [&](int64_t sequence) { return std::min(lengths.at(sequence).integer, steps); };

  for (int64_t direction = 0; direction < directions; ++direction) {
    // Of element `i` of the batch's units.
    const auto place = [&](int64_t step, int64_t i) {
      return ((step * batch + i / units) * directions + direction) * units + i % units;
    };
    std::vector<double> hidden(batch * units);
    std::vector<double> memory(batch * units);
    for (int64_t i = 0; i < batch * units; ++i) {
      hidden[i] = initial.real_at(place(0, i));
      memory[i] = initial.real_at(place(states - 1, i));
    }
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t position = reverse || direction == 1 ? steps - 1 - step : step;
      const std::vector<double> before =
          inputs.size() > levels_input ? rounded(hidden, inputs.back().real_at(0)) : hidden;
      const auto given_to = [&](int64_t gate, int64_t i) {
        return x.real_at((place(position, i) - i % units) * gates() + gate * units + i % units);
      };
      const auto sum_for = [&](int64_t gate, int64_t i, const std::vector<double>& state) {
        const double* own = &weights[((direction * gates() + gate) * units + i % units) * units];
        return std::inner_product(own, own + units, &state[i - i % units], 0.0);
      };
      std::vector<double> reset = before;
      for (int64_t i = 0; resets_first && i < batch * units; ++i)
        reset[i] *= sigmoid(given_to(1, i) + sum_for(1, i, before));
      for (int64_t i = 0; i < batch * units; ++i) {
        if (position >= length(i / units)) continue;
        Gates given = {};
        Gates summed = {};
        for (int64_t gate = 0; gate < gates(); ++gate) {
          given[gate] = given_to(gate, i);
          summed[gate] = sum_for(gate, i, gate == 2 ? reset : before);
        }
        // What has been through the reset gate already counts as given.
        if (resets_first) given[2] += std::exchange(summed[2], 0);
        const double bias = resets_first ? 0 : inputs[2].real_at(direction * units + i % units);
        advance(cell, given, summed, bias, hidden[i], memory[i]);
        result.set(place(position, i), {.real = hidden[i]});
      }
    }
    for (int64_t i = 0; i < batch * units; ++i) {
      for (int64_t state = 0; state < states && length(i / units) > 0; ++state) {
        result.set(place(steps + state, i), {.real = state == 0 ? hidden[i] : memory[i]});
      }
    }
  }
}

}  // namespace weft::graph
