// Operators that carry a state along a sequence. Each is a `Recurrence` or a loop, and what needs no state is computed
// before that.

#include "graph/kinds/rounding_recurrence.h"
#include "onnx/control_flow.h"
#include "onnx/operators/toolkit.h"

namespace weft::onnx {
namespace {

/// About how many nodes a step of one of these would be.
constexpr int64_t nodes_in_a_step = 12;

/// The most hidden units that the templates of a `Recurrence` take.
constexpr int64_t most_units = 1024;

struct Gate {
  const Activation* function = nullptr;
  std::array<double, 2> parameters = {};
  bool operator==(const Gate&) const = default;
};

/// The activations of every direction in turn, each of which takes what it needs from the lists of parameters.
std::vector<Gate> read_activations(Context& c, const std::vector<std::string>& defaults, size_t directions) {
  const auto* given = c.attribute<std::vector<std::string>>("activations");
  const std::array lists = {c.attribute<std::vector<double>>("activation_alpha"),
                            c.attribute<std::vector<double>>("activation_beta")};
  std::array<size_t, 2> taken = {};
  const size_t count = defaults.size() * directions;
  Context::check(given == nullptr || given->size() >= count, "it needs {} activations", count);
  std::vector<Gate> gates;
  for (size_t i = 0; i < count; ++i) {
    const std::string& name = given != nullptr ? (*given)[i] : defaults[i % defaults.size()];
    const Activation* function = find_activation(name);
    if (function == nullptr) fail(ErrorKind::unsupported, "Weft has no activation `{}`", name);
    Gate& gate = gates.emplace_back(Gate{function, function->defaults});
    for (size_t j = 0; j < 2 && !function->parameters[j].empty(); ++j) {
      if (lists[j] != nullptr && taken[j] < lists[j]->size()) gate.parameters[j] = (*lists[j])[taken[j]++];
    }
  }
  return gates;
}

/// Directions of a recurrent layer that step together. Every tensor has a first dimension for them.
struct Cell {
  Context& c;
  Expr hidden;
  std::vector<Gate> activations;
  TensorId recurrence = -1;                ///< [directions, hidden, gates * hidden].
  TensorId recurrence_bias = -1;           ///< [directions, 1, gates * hidden].
  std::optional<TensorId> peepholes = {};  ///< [directions, 1, 3 * hidden].
  bool quantised = false;

  /// `count` gates, from gate `first` on, of a tensor whose last dimension holds them all.
  TensorId gates(TensorId all, int64_t first, int64_t count = 1) const {
    return c.slice(all, c[all].shape.size() - 1, hidden * first, hidden * count);
  }
  TensorId recur(TensorId state, int64_t first, int64_t count) const {
    const TensorId mixed = c.matmul(quantised ? through_bytes(c, state) : state, gates(recurrence, first, count));
    return add(mixed, gates(recurrence_bias, first, count));
  }
  TensorId add(TensorId left, TensorId right) const { return c.binary(Op::add, left, right); }
  TensorId multiply(TensorId left, TensorId right) const { return c.binary(Op::mul, left, right); }
  TensorId complement(TensorId x) const {
    return map(c, "sub", x, [](const Expr& value) { return 1 - value; });
  }
  TensorId apply(size_t activation, TensorId x) const {
    return activate(c, *activations[activation].function, x, activations[activation].parameters);
  }
  TensorId apply_clipped(size_t activation, TensorId x) const {
    const auto* limit = c.attribute<double>("clip");
    const auto clipped = [&](const Expr& value) { return clamp(value, like(value, -*limit), like(value, *limit)); };
    return apply(activation, limit != nullptr ? map(c, "clip", x, clipped) : x);
  }
};

/// The hidden state, and an LSTM's cell state.
using State = std::vector<TensorId>;

State rnn_step(const Cell& cell, TensorId input, const State& state) {
  return {cell.apply_clipped(0, cell.add(input, cell.recur(state[0], 0, 1)))};
}

State gru_step(const Cell& cell, TensorId input, const State& state) {
  const bool reset_after = cell.c.flag("linear_before_reset");
  const TensorId fed_back = cell.recur(state[0], 0, reset_after ? 3 : 2);
  const TensorId both = cell.apply_clipped(0, cell.add(cell.gates(input, 0, 2), cell.gates(fed_back, 0, 2)));
  const TensorId update = cell.gates(both, 0);
  const TensorId reset = cell.gates(both, 1);
  const TensorId memory =
      reset_after ? cell.multiply(cell.gates(fed_back, 2), reset) : cell.recur(cell.multiply(state[0], reset), 2, 1);
  const TensorId candidate = cell.apply_clipped(1, cell.add(cell.gates(input, 2), memory));
  const TensorId fresh = cell.multiply(cell.complement(update), candidate);
  return {cell.add(fresh, cell.multiply(update, state[0]))};
}

State lstm_step(const Cell& cell, TensorId input, const State& state) {
  // The gates lie in the order input, output, forget, cell.
  const TensorId all = cell.add(input, cell.recur(state[0], 0, 4));
  const auto gate = [&](int64_t number, TensorId memory) {
    const TensorId sum = cell.gates(all, number);
    if (!cell.peepholes) return cell.apply_clipped(0, sum);
    return cell.apply_clipped(0, cell.add(sum, cell.multiply(memory, cell.gates(*cell.peepholes, number))));
  };
  const TensorId admit = gate(0, state[1]);
  const TensorId retain = cell.c.flag("input_forget") ? cell.complement(admit) : gate(2, state[1]);
  const TensorId fresh = cell.multiply(admit, cell.apply_clipped(1, cell.gates(all, 3)));
  const TensorId memory = cell.add(cell.multiply(retain, state[1]), fresh);
  const TensorId reveal = gate(1, memory);
  return {cell.multiply(reveal, cell.apply(2, memory)), memory};
}

struct LayerKind {
  int64_t gates = 1;
  size_t states = 1;
  std::vector<std::string> activations;
  State (*step)(const Cell& cell, TensorId input, const State& state) = nullptr;
  bool quantised = false;  ///< Its weights are integers, and what they multiply is rounded to bytes.
};

/// RNN, GRU and LSTM, which differ only in their cells.
class Layer {
 public:
  Layer(Context& c, LayerKind kind)
      : c_(c),
        kind_(std::move(kind)),
        direction_(c.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(c.flag("layout")),
        x_(c.describe(time_first(c.operand(0, 3, 3)))),
        weight_(weights(1, 8)),
        recurrence_(weights(2, 10)),
        hidden_(recurrence_.shape[2]),
        activations_(read_activations(c, kind_.activations, directions_)) {
    c.ignore({"hidden_size"});
    const Expr width = hidden_ * kind_.gates;
    c.require_shape(weight_, {directions_, width, x_.shape[2]});
    c.require_shape(recurrence_, {directions_, width, hidden_});
    if (c.has(4)) c.require_shape(c.operand(4), {x_.shape[1]});
    if (c.has(7)) c.require_shape(c.operand(7), {directions_, hidden_ * 3});
    bias_ = c.has(3) ? c.operand(3).id : filled(c, x_.type, {directions_, width * 2}, 0);
    c.require_shape(bias_, {directions_, width * 2});
  }

  Values lower() {
    if (const auto cell = usual_cell()) return in_one_operator(*cell);
    std::vector<std::vector<TensorId>> parts(1 + kind_.states);
    // Both directions share each step's kernels, unless their activations differ, or each quantises its own state.
    const auto each = std::ssize(kind_.activations);
    const size_t together =
        !kind_.quantised && std::equal(activations_.begin() + each, activations_.end(), activations_.begin())
            ? directions_
            : 1;
    for (size_t direction = 0; direction < directions_; direction += together) {
      const Tensors results = run(direction, together);
      for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
    }
    Values results(1);
    if (c_.wants(0)) results[0] = move_axis(c_, c_.concat(parts[0], 1), 2, batch_first_ ? 0 : 2);
    for (size_t i = 1; i < parts.size(); ++i) results.emplace_back(time_first(c_.concat(parts[i], 0)));
    return results;
  }

 private:
  TensorId time_first(TensorId x) const { return batch_first_ ? move_axis(c_, x, 1, 0) : x; }

  TensorId multiplied_input() const { return kind_.quantised ? through_bytes(c_, x_) : x_.id; }

  /// Nothing if only a loop can run the layer.
  std::optional<graph::Recurrence::Cell> usual_cell() const {
    using enum graph::Recurrence::Cell;
    const int64_t units = hidden_.as_integer().value_or(0);
    if (kind_.quantised && x_.shape[1]->bounds.max > graph::most_rounded_sequences) return std::nullopt;
    if (kind_.quantised && ir::element_count(x_.shape)->bounds.min <= 0) return std::nullopt;
    if (c_.wants_recurrent_loops() || arithmetic_type(x_.type) != DType::f32 || units < 1 || units > most_units ||
        ir::element_count(x_.shape)->bounds.max <= 0 || c_.has(7) || c_.attribute<double>("clip") != nullptr) {
      return std::nullopt;
    }
    const auto has = [&](const std::vector<std::string>& names) {
      for (size_t i = 0; i < activations_.size(); ++i) {
        if (activations_[i].function != find_activation(names[i % names.size()])) return false;
      }
      return true;
    };
    if (kind_.gates == 1 && has({"Relu"})) return relu;
    if (!has(kind_.activations)) return std::nullopt;
    if (kind_.gates == 4) return c_.flag("input_forget") ? std::nullopt : std::optional(lstm);
    if (kind_.gates == 3) return gru;
    return tanh;
  }

  Values in_one_operator(graph::Recurrence::Cell cell) const {
    const Expr& steps = x_.shape[0];
    const Expr& batch = x_.shape[1];
    const Expr width = hidden_ * kind_.gates;
    // Only the bias under a GRU's reset gate cannot join the input's.
    const bool is_gru = cell == graph::Recurrence::Cell::gru;
    const bool resets_first = is_gru && !c_.flag("linear_before_reset");
    const Expr joined = is_gru && !resets_first ? hidden_ * 2 : width;
    const TensorId bias =
        c_.compute("add", x_.type, {width * directions_}, {bias_}, [&](const Sources& in, const Indices& at) {
          const Indices place = {at[0] / width, at[0] % width};
          return in[0](place) + select(place[1] < joined, in[0](with(place, 1, place[1] + width)), 0);
        });
    const TensorId weights = c_.transpose(merge_axes(c_, weight_, 0, 2), {1, 0});
    const TensorId given = c_.binary(Op::add, c_.matmul(merge_axes(c_, multiplied_input(), 0, 2), weights), bias);
    const TensorId lengths =
        c_.has(4) ? c_.cast(c_.operand(4), DType::i32)
                  : generate(c_, "length", DType::i32, {batch}, [&](const Indices& /*at*/) { return steps; });
    Tensors inputs = {c_.reshape(given, {steps, batch, directions_, width}), recurrence_};
    if (!resets_first) inputs.push_back(c_.slice(bias_, 1, width * 2 - hidden_, hidden_));
    inputs.insert(inputs.end(), {move_axis(c_, stack(c_, initial_state(0, directions_), 0), 1, 2), lengths});
    if (kind_.quantised) inputs.push_back(c_.constant(graph::Array::of(DType::i32, {1}, {255})));
    const TensorId all = c_.recurrence(std::move(inputs), {cell, direction_ == "reverse"});
    const TensorId outputs = c_.slice(all, 0, 0, steps);
    Values results = {batch_first_ ? move_axis(c_, outputs, 1, 0) : move_axis(c_, outputs, 1, 2)};
    for (size_t i = 0; i < kind_.states; ++i) {
      const TensorId last = pick(c_, all, 0, steps + i);
      results.emplace_back(batch_first_ ? last : move_axis(c_, last, 0, 1));
    }
    return results;
  }

  /// As [directions, gates * hidden, features]. Quantised ones lie transposed, with a scale and a zero point.
  Operand weights(size_t input, size_t scale) const {
    Operand given = c_.operand(input, 3, 3);
    if (!kind_.quantised) return given;
    const auto for_columns = [&](size_t parameter) {
      const Operand values = c_.operand(parameter, 1, 2);
      return c_.describe(c_.reshape(values, {values.shape[0], 1, values.rank() == 2 ? values.shape[1] : 1}));
    };
    const Operand scales = for_columns(scale);
    return c_.describe(c_.transpose(dequantise(c_, given, scales, for_columns(scale + 1), -1), {0, 2, 1}));
  }

  State initial_state(size_t first, size_t count) const {
    const Shape shape = {directions_, x_.shape[1], hidden_};
    State state;
    for (size_t input = 5; input < 5 + kind_.states; ++input) {
      const TensorId all = c_.has(input) ? time_first(c_.operand(input, 3, 3)) : filled(c_, x_.type, shape, 0);
      c_.require_shape(all, shape);
      state.push_back(c_.slice(all, 0, first, count));
    }
    return state;
  }

  /// Where a direction is in the sequence at a step; and the other way round.
  Expr position(const Expr& direction, const Expr& step) const {
    const Expr backwards = direction_ == "reverse" ? Expr(1) : direction;
    return step + backwards * (x_.shape[0] - 1 - step * 2);
  }

  /// `inside` for the sequences that reach their direction's position, else `beyond`.
  TensorId within_length(size_t first, const Expr& step, TensorId inside, TensorId beyond) const {
    if (!c_.has(4)) return inside;
    const TensorId reached = c_.compute(
        "less", DType::boolean, with(c_[inside].shape, 2, 1), {c_.operand(4)},
        [&](const Sources& in, const Indices& at) { return position(at[0] + first, step) < to_index(in[0]({at[1]})); });
    return where(c_, reached, inside, beyond);
  }

  /// Of `count` directions from `first` on: every step's output, then the last state.
  Tensors run(size_t first, size_t count) const {
    const auto own = [&](TensorId all) { return c_.slice(all, 0, first, count); };
    const auto each = std::ssize(kind_.activations);
    const auto activations = activations_.begin() + static_cast<ptrdiff_t>(first) * each;
    Cell cell{c_, hidden_, {activations, activations + each}, c_.transpose(own(recurrence_), {0, 2, 1})};
    cell.quantised = kind_.quantised;
    cell.recurrence_bias = unsqueeze(c_, cell.gates(own(bias_), kind_.gates, kind_.gates), 1);
    if (c_.has(7)) cell.peepholes = unsqueeze(c_, own(c_.operand(7)), 1);
    // One matmul takes the inputs of all steps and directions.
    const TensorId weights = c_.transpose(merge_axes(c_, own(weight_), 0, 2), {1, 0});
    const TensorId bias = merge_axes(c_, cell.gates(own(bias_), 0, kind_.gates), 0, 2);
    const TensorId inputs = cell.add(c_.matmul(multiplied_input(), weights), bias);
    const TensorId zero = scalar(c_, x_.type, 0);
    const Expr width = hidden_ * kind_.gates;

    const auto take_step = [&](const Expr& step, const State& state) {
      const Shape shape = {count, x_.shape[1], width};
      const Indices at = ir::axes_of(shape);
      const TensorId input =
          c_.index_map("slice", inputs, shape, {position(at[0] + first, step), at[1], at[0] * width + at[2]});
      Iteration iteration{kind_.step(cell, input, state)};
      if (c_.wants(0)) iteration.stacked = {within_length(first, step, iteration.carried[0], zero)};
      for (size_t i = 0; i < state.size(); ++i) {
        iteration.carried[i] = within_length(first, step, iteration.carried[i], state[i]);
      }
      return iteration;
    };
    LoopResults loop = repeat(c_, x_.shape[0], nodes_in_a_step, initial_state(first, count), take_step);
    // As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state.
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      if (!c_.has(5 + i) || (!c_.has(4) && ir::provably(x_.shape[0] > 0))) continue;
      const TensorId lengths = c_.has(4) ? unsqueeze(c_, c_.operand(4), 1) : scalar(c_, DType::i32, 1);
      loop.carried[i] = c_.elementwise("where", x_.type, {lengths, loop.carried[i]}, [&](const Elements& in) {
        return select(in[0] > 0 && x_.shape[0] > 0, in[1], 0);
      });
    }
    TensorId outputs = c_.wants(0) ? loop.stacked[0] : -1;
    if (c_.wants(0) && direction_ != "forward") {
      const Shape shape = c_[outputs].shape;
      const Indices at = ir::axes_of(shape);
      outputs = c_.index_map("reverse", outputs, shape, with(at, 0, position(at[1] + first, at[0])));
    }
    loop.carried.insert(loop.carried.begin(), outputs);
    return loop.carried;
  }

  Context& c_;
  LayerKind kind_;
  std::string direction_;
  size_t directions_;
  bool batch_first_;
  Operand x_;  ///< [time, batch, features].
  Operand weight_;
  Operand recurrence_;
  Expr hidden_;
  std::vector<Gate> activations_;
  TensorId bias_ = -1;
};

Values rnn(Context& c) { return Layer(c, {1, 1, {"Tanh"}, rnn_step}).lower(); }
Values gru(Context& c) { return Layer(c, {3, 1, {"Sigmoid", "Tanh"}, gru_step}).lower(); }
Values lstm(Context& c) { return Layer(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}).lower(); }
Values quantised_lstm(Context& c) { return Layer(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, true}).lower(); }

Values linear_attention(Context& c) {
  c.ignore({"chunk_size"});
  const std::string rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Operand query = c.operand(0, 3, 3);
  const DType type = arithmetic_type(query.type);
  const int64_t key_heads = c.integer("kv_num_heads");
  const int64_t value_heads = c.integer("v_num_heads", 0);
  const int64_t heads = value_heads != 0 ? value_heads : key_heads;
  const auto in_heads = [&](size_t input, int64_t count) {
    const Operand x = c.operand(input, 3, 3);
    c.require_shape(x, with(query.shape, 2, x.shape[2]));
    return c.describe(split_heads(c, c.cast(x, type), count));
  };
  const auto for_each_value = [&](const Operand& x) {
    if (value_heads == 0) return x;
    const TensorId repeated = c.broadcast(unsqueeze(c, x, 2), inserted(x.shape, 2, heads / x.shape[1]));
    return c.describe(c.reshape(repeated, with(x.shape, 1, heads)));
  };
  const Operand q = for_each_value(in_heads(0, c.integer("q_num_heads")));
  const Operand k = for_each_value(in_heads(1, key_heads));
  const Operand v = in_heads(2, heads);
  const TensorId decay = rule.starts_with("gated") ? c.unary(Op::exp, in_heads(4, heads)) : -1;
  const TensorId rate =
      rule.ends_with("delta") ? in_heads(5, c.operand(5, 3, 3).shape[2].as_integer() == 1 ? 1 : heads).id : -1;
  const Shape state_shape = {q.shape[0], heads, k.shape[3], v.shape[3]};
  const TensorId state = c.has(3) ? c.cast(c.operand(3), type) : filled(c, type, state_shape, 0);
  c.require_shape(state, state_shape);

  const LoopResults loop =
      repeat(c, q.shape[2], nodes_in_a_step, {state}, [&](const Expr& step, const Tensors& carried) {
        const auto now = [&](TensorId x, size_t new_axis) { return unsqueeze(c, pick(c, x, 2, step), new_axis); };
        TensorId next = decay < 0 ? carried[0] : c.binary(Op::mul, carried[0], now(decay, 3));
        TensorId value = now(v, 2);
        if (rate >= 0) {
          value = c.binary(Op::sub, value, c.matmul(now(k, 2), next));
          value = c.binary(Op::mul, value, now(rate, 2));
        }
        next = c.binary(Op::add, next, c.binary(Op::mul, value, now(k, 3)));
        const TensorId queries = c.reshape(pick(c, q, 2, step), {q.shape[0], heads, q.shape[1] / heads, q.shape[3]});
        return Iteration{{next}, {merge_axes(c, c.matmul(queries, next), 1, 4)}};
      });
  const TensorId output = scaled_for_attention(c, move_axis(c, loop.stacked[0], 0, 1), q.shape[3]);
  return {c.cast(output, query.type), c.cast(loop.carried[0], c.has(3) ? c.operand(3).type : query.type)};
}

Values causal_convolution(Context& c) {
  const Operand x = c.operand(0, 3, 3);
  const Operand weight = c.operand(1, 3, 3);
  const auto channels = x.shape[1].as_integer();
  if (channels.value_or(0) == 0) fail(ErrorKind::unsupported, "the number of its channels must be fixed");
  c.require(weight.shape[2] > 0, "its window is empty");
  const int64_t dilation = c.integer("dilation", 1);
  Context::check(dilation > 0 && dilation < (1 << 24), "its dilation is {}", dilation);
  const Shape state_shape = with(x.shape, 2, (weight.shape[2] - 1) * dilation);
  const TensorId past = c.has(3) ? c.operand(3).id : filled(c, x.type, state_shape, 0);
  c.require_shape(past, state_shape);
  if (x.shape[2].as_integer() == 0) return {x, past};
  const TensorId whole = c.concat({past, x}, 2);
  const TensorId row = unsqueeze(c, whole, 2);
  const TensorId filtered =
      c.convolution(row, unsqueeze(c, weight, 2), {{1, 1}, {1, dilation}, {0, 0}, {0, 0}, *channels});
  TensorId result = add_channel_bias(c, pick(c, filtered, 2, 0), 2);
  if (c.choice("activation", {"none", "silu", "swish"}) != "none")
    result = activate(c, *find_activation("Swish"), result, {1});
  return {result, c.slice(whole, 2, x.shape[2], state_shape[2])};
}

}  // namespace

Family recurrent_operators() {
  return {
      "Recurrent layers",
      {
          {"CausalConvWithState", "FF|FF", causal_convolution},
          {"GRU", "FFF|FiF", gru},
          {"LinearAttention", "FFF|fff", linear_attention},
          {"LSTM", "FFF|FiFFF", lstm},
          {"RNN", "FFF|FiF", rnn},
          {"com.microsoft.DynamicQuantizeLSTM", "Fii|FiFFFFiFi", quantised_lstm, "As LSTM and DynamicQuantizeLinear."},
      }};
}

}  // namespace weft::onnx
