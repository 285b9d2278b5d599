#include "graph/program.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "support/error.h"
#include "support/half.h"
#include "support/parallel.h"

namespace weft::graph {
namespace {

using ir::Op;
using ir::Scalar;

constexpr int64_t max_lanes = 256;

/// One instruction's values. Most index arithmetic stays `base + stride * lane`, and so costs the same for any width.
struct Row {
  Scalar base;
  int64_t stride = 0;
  bool linear = true;
  bool spread = false;  ///< `lanes` holds the values.
  Scalar* lanes = nullptr;
  uint64_t stamp = 0;
  size_t level = 0;  ///< It depends on no axis from this one on.

  bool uniform() const { return linear && stride == 0; }
  void set_linear(Scalar first, int64_t step = 0) {
    base = first;
    stride = step;
    linear = true;
    spread = false;
  }
  Scalar* set_varying() {
    linear = false;
    spread = true;
    return lanes;
  }
};

template <class T>
T read_as(const std::byte* bytes, int64_t position) {
  T value;
  std::memcpy(&value, bytes + position * static_cast<int64_t>(sizeof(T)), sizeof(T));
  return value;
}

/// Keeps as many bits as an integer type has, as `ir::convert` does.
class Wrap {
 public:
  explicit Wrap(DType type)
      : mask_(~uint64_t{0} >> (64 - bits_of(type))), sign_(is_unsigned(type) ? 0 : mask_ / 2 + 1) {}
  Scalar operator()(uint64_t bits) const { return {.integer = static_cast<int64_t>(((bits & mask_) ^ sign_) - sign_)}; }

 private:
  uint64_t mask_;
  uint64_t sign_;
};

bool is_whole_number(DType type) { return !is_float(type) && type != DType::boolean; }

class Machine {
 public:
  Machine(const Program& program, size_t rank, int64_t width)
      : program_(program),
        rows_(program.instructions.size()),
        storage_(rows_.size() * static_cast<size_t>(width)),
        level_stamps_(rank + 1),
        masks_(program.guarded ? 1 : 0) {
    for (size_t i = 0; i < rows_.size(); ++i) {
      rows_[i].lanes = &storage_[i * static_cast<size_t>(width)];
      rows_[i].level = i < rank ? i + 1 : 0;
      for (const Slot arg : program.instructions[i].args) rows_[i].level = std::max(rows_[i].level, rows_[arg].level);
    }
  }

  Row& axis(size_t position) { return rows_[position]; }

  /// The program's result in `count` lanes, for the axes as they are now. The first `unchanged` are as they were in
  /// the last run, so what depends only on those is not computed again.
  const Scalar* run(int64_t count, size_t unchanged = 0) {
    const size_t first = std::exchange(count_, count) == count ? unchanged + 1 : 0;
    std::fill(level_stamps_.begin() + static_cast<ptrdiff_t>(first), level_stamps_.end(), ++clock_);
    return lanes_of(get(program_.result));
  }

 private:
  Row& get(Slot slot) {
    const Instruction& instruction = program_.instructions[slot];
    Row& row = rows_[slot];
    const uint64_t stamp = instruction.loop < 0 ? level_stamps_[row.level] : rows_[instruction.loop].stamp;
    if (row.stamp != stamp) {
      execute(instruction, row);
      row.stamp = stamp;
    }
    return row;
  }

  const Scalar* lanes_of(Row& row) const {
    if (!row.spread) {
      for (int64_t i = 0; i < count_; ++i) row.lanes[i].integer = row.base.integer + row.stride * i;
      row.spread = true;
    }
    return row.lanes;
  }

  int64_t last_of(const Row& row) const { return row.base.integer + row.stride * (count_ - 1); }

  void execute(const Instruction& instruction, Row& out) {
    const Op op = instruction.op;
    if (op == Op::variable) return;
    if (op == Op::constant) return out.set_linear(instruction.value);
    if (op == Op::reduce) return reduce(instruction, out);
    Row& first = get(instruction.args[0]);
    const DType from = program_.instructions[instruction.args[0]].type;
    const DType to = instruction.type;
    if (is_binary(op)) return combine(op, from, first, get(instruction.args[1]), out);
    switch (op) {
      case Op::load: return load(program_.arrays[instruction.integer], first, out);
      case Op::select: return select(instruction, first, out);
      case Op::cast:
        if (is_whole_number(from) && is_whole_number(to)) {
          return map(first, out, [wrap = Wrap(to)](Scalar x) { return wrap(x.integer); });
        }
        return map(first, out, [&](Scalar x) { return ir::convert(x, from, to); });
      case Op::bitcast:
        return map(first, out, [&](Scalar x) {
          uint64_t bits = 0;
          ir::write_scalar(&bits, from, x);
          return ir::read_scalar(&bits, to);
        });
      default: return map(first, out, [&](Scalar x) { return ir::apply(op, from, x); });
    }
  }

  template <class Function>
  void map(Row& in, Row& out, Function function) const {
    if (in.uniform()) return out.set_linear(function(in.base));
    const Scalar* values = lanes_of(in);
    std::transform(values, values + count_, out.set_varying(), function);
  }

  template <class Function>
  void zip(Row& left, Row& right, Row& out, Function function) const {
    if (right.uniform()) return map(left, out, [&, y = right.base](Scalar x) { return function(x, y); });
    if (left.uniform()) return map(right, out, [&, x = left.base](Scalar y) { return function(x, y); });
    const Scalar* xs = lanes_of(left);
    const Scalar* ys = lanes_of(right);
    std::transform(xs, xs + count_, ys, out.set_varying(), function);
  }

  /// Does index arithmetic without visiting the lanes, if the result is linear too.
  bool combine_linear(Op op, const Row& left, const Row& right, Row& out) const {
    const int64_t x = left.base.integer;
    const int64_t y = right.base.integer;
    const auto give = [&](int64_t base, int64_t stride) {
      out.set_linear({.integer = base}, stride);
      return true;
    };
    if (op == Op::add) return give(x + y, left.stride + right.stride);
    if (op == Op::sub) return give(x - y, left.stride - right.stride);
    if (op == Op::mul && (left.uniform() || right.uniform())) return give(x * y, left.stride * y + right.stride * x);
    if (op == Op::less || op == Op::less_equal) {
      const int64_t margin = op == Op::less ? 0 : 1;
      return (x < y + margin) == (last_of(left) < last_of(right) + margin) && give(x < y + margin ? 1 : 0, 0);
    }
    if ((op == Op::floor_div || op == Op::floor_mod) && right.uniform() && y > 0 && x >= 0 && last_of(left) >= 0) {
      const bool whole_steps = left.stride % y == 0;
      if (!whole_steps && x / y != last_of(left) / y) return false;
      if (op == Op::floor_div) return give(x / y, whole_steps ? left.stride / y : 0);
      return give(x % y, whole_steps ? 0 : left.stride);
    }
    return false;
  }

  /// The operations that unpack and pack a weight's codes. False for any other.
  bool combine_integers(Op op, DType type, Row& left, Row& right, Row& out) const {
    const auto by = [&, wrap = Wrap(type)](auto function) {
      zip(left, right, out, [=](Scalar x, Scalar y) {
        return wrap(function(static_cast<uint64_t>(x.integer), static_cast<uint64_t>(y.integer)));
      });
      return true;
    };
    if (op == Op::add) return by(std::plus());
    if (op == Op::mul) return by(std::multiplies());
    if (op == Op::bit_and) return by(std::bit_and());
    if (op == Op::bit_or) return by(std::bit_or());
    if (!right.uniform() || right.base.integer < 0 || right.base.integer >= bits_of(type)) return false;
    if (op == Op::shift_left) return by([](uint64_t x, uint64_t y) { return x << y; });
    if (op != Op::shift_right || type == DType::u64) return false;
    return by([](uint64_t x, uint64_t y) { return static_cast<int64_t>(x) >> y; });
  }

  void combine(Op op, DType type, Row& left, Row& right, Row& out) const {
    if (type == DType::index && left.linear && right.linear && combine_linear(op, left, right, out)) return;
    // The commonest operations are spelled out, so that their loops hold no call.
    const auto in_float32 = [&](auto function) {
      zip(left, right, out,
          [=](Scalar x, Scalar y) { return Scalar{.real = static_cast<float>(function(x.real, y.real))}; });
    };
    if (type == DType::f32 && op == Op::mul) {
      in_float32(std::multiplies());
    } else if (type == DType::f32 && op == Op::add) {
      in_float32(std::plus());
    } else if (type == DType::f32 && op == Op::sub) {
      in_float32(std::minus());
    } else if (type == DType::f32 && op == Op::div) {
      in_float32(std::divides());
    } else if (type == DType::index && op == Op::add) {
      zip(left, right, out, [](Scalar x, Scalar y) { return Scalar{.integer = x.integer + y.integer}; });
    } else if (!is_whole_number(type) || !combine_integers(op, type, left, right, out)) {
      zip(left, right, out, [&](Scalar x, Scalar y) { return ir::apply(op, type, x, y); });
    }
  }

  void select(const Instruction& instruction, Row& condition, Row& out) {
    if (condition.uniform()) {
      const Row& chosen = get(instruction.args[condition.base.integer != 0 ? 1 : 2]);
      if (chosen.linear) return out.set_linear(chosen.base, chosen.stride);
      std::copy_n(chosen.lanes, count_, out.set_varying());
      return;
    }
    ++masks_;
    const Scalar* if_true = lanes_of(get(instruction.args[1]));
    const Scalar* if_false = lanes_of(get(instruction.args[2]));
    --masks_;
    Scalar* lanes = out.set_varying();
    for (int64_t i = 0; i < count_; ++i) lanes[i] = condition.lanes[i].integer != 0 ? if_true[i] : if_false[i];
  }

  template <class Read>
  void load_with(int64_t size, Row& offsets, Row& out, Read read) const {
    const auto inside = [&](int64_t offset) { return offset >= 0 && offset < size; };
    if (offsets.linear && offsets.stride != 0 && inside(offsets.base.integer) && inside(last_of(offsets))) {
      Scalar* lanes = out.set_varying();
      const int64_t stride = offsets.stride;
      for (int64_t i = 0, count = count_, at = offsets.base.integer; i < count; ++i, at += stride) lanes[i] = read(at);
      return;
    }
    map(offsets, out, [&](Scalar offset) {
      if (inside(offset.integer)) return read(offset.integer);
      ensure(masks_ > 0, "a compute definition reads element {} of a tensor that has {}", offset.integer, size);
      return Scalar{};
    });
  }

  void load(const Array& array, Row& offsets, Row& out) const {
    const std::span<const std::byte> all = array.bytes();
    const std::byte* bytes = all.data();
    const int64_t size = std::ssize(all) / size_of(array.type());
    if (array.type() == DType::f32) {
      load_with(size, offsets, out, [=](int64_t at) { return Scalar{.real = read_as<float>(bytes, at)}; });
    } else if (array.type() == DType::f16) {
      load_with(size, offsets, out, [=](int64_t at) { return Scalar{.real = from_f16(read_as<uint16_t>(bytes, at))}; });
    } else if (array.type() == DType::u8) {
      load_with(size, offsets, out, [=](int64_t at) { return Scalar{.integer = read_as<uint8_t>(bytes, at)}; });
    } else {
      load_with(size, offsets, out, [&](int64_t at) { return array.at(at); });
    }
  }

  void reduce(const Instruction& instruction, Row& out) {
    const auto op = static_cast<Op>(instruction.integer);
    Row& variable = rows_[instruction.args[0]];
    out.set_linear(ir::identity_of(op, instruction.type));
    for (int64_t step = 0; step < instruction.value.integer; ++step) {
      variable.set_linear({.integer = step});
      variable.stamp = ++clock_;
      Row& term = get(instruction.args[1]);
      if (op == Op::add && is_float(instruction.type)) {
        zip(out, term, out, [](Scalar sum, Scalar x) { return Scalar{.real = sum.real + x.real}; });
      } else {
        combine(op, instruction.type, out, term, out);
      }
    }
  }

  const Program& program_;
  std::vector<Row> rows_;
  std::vector<Scalar> storage_;
  int64_t count_ = 0;
  uint64_t clock_ = 0;
  std::vector<uint64_t> level_stamps_;
  int masks_;  ///< Selects under way whose lanes disagree: each side also runs for lanes that did not choose it.
};

template <class Narrow>
void store_with(std::byte* place, int64_t stride, std::span<const Scalar> values, Narrow narrow) {
  for (const Scalar value : values) {
    const auto bits = narrow(value.real);
    std::memcpy(place, &bits, sizeof(bits));
    place += stride * static_cast<int64_t>(sizeof(bits));
  }
}

void store(Array& output, int64_t first, int64_t stride, std::span<const Scalar> values, bool keep_finite) {
  const auto limited = [=](double value, float largest) {
    const auto single = static_cast<float>(value);
    const bool beyond = keep_finite && std::abs(single) > largest && std::isfinite(value);
    return beyond ? std::copysign(largest, single) : single;
  };
  std::byte* place = output.mutable_bytes().data() + first * size_of(output.type());
  switch (output.type()) {
    case DType::f32: return store_with(place, stride, values, [](double x) { return static_cast<float>(x); });
    case DType::f16: return store_with(place, stride, values, [&](double x) { return to_f16(limited(x, 65504)); });
    case DType::bf16:
      return store_with(place, stride, values, [&](double x) { return to_bf16(limited(x, 0x1.FEp127F)); });
    default:
      for (int64_t i = 0; i < std::ssize(values); ++i) output.set(first + i * stride, values[i]);
  }
}

/// The last axis if it is long enough to hide the cost of an instruction, else the longest.
size_t lane_axis(const std::vector<int64_t>& shape) {
  constexpr int64_t long_enough = 128;
  size_t best = shape.size() - 1;
  for (size_t i = best; i-- > 0 && shape[best] < long_enough;) {
    if (shape[i] > shape[best]) best = i;
  }
  return best;
}

/// Calls `work(first, last)` for parts of `count` tasks, which take `steps` instructions together.
void share_out(int64_t count, double steps, const std::function<void(int64_t, int64_t)>& work) {
  constexpr double steps_worth_a_part = 1e6;
  const auto parts = static_cast<int64_t>(std::clamp(steps / steps_worth_a_part, 1.0, static_cast<double>(count)));
  if (parts == 1) return work(0, count);
  const int64_t each = (count + parts - 1) / parts;
  parallel_for((count + each - 1) / each, [&](int64_t part) { work(part * each, std::min(count, (part + 1) * each)); });
}

}  // namespace

void fill(const Program& program, Array& output, bool keep_finite) {
  const std::vector<int64_t>& shape = output.shape();
  if (output.size() == 0) return;
  if (shape.empty()) return store(output, 0, 1, sample(program, shape, {0}), keep_finite);
  const size_t lane = lane_axis(shape);
  const int64_t width = std::min(shape[lane], max_lanes);
  std::vector<int64_t> rows = shape;
  rows[lane] = (shape[lane] + width - 1) / width;
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t i = shape.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  const double steps = program.steps * static_cast<double>(output.size());
  share_out(output.size() / shape[lane] * rows[lane], steps, [&](int64_t first, int64_t last) {
    Machine machine(program, shape.size(), width);
    for (int64_t row = first; row < last; ++row) {
      int64_t offset = 0;
      int64_t rest = row;
      size_t unchanged = 0;
      for (size_t i = shape.size(); i-- > 0; rest /= rows[i]) {
        const int64_t position = rest % rows[i] * (i == lane ? width : 1);
        if (machine.axis(i).base.integer != position) unchanged = i;
        machine.axis(i).set_linear({.integer = position}, i == lane ? 1 : 0);
        offset += position * strides[i];
      }
      const int64_t count = std::min(width, shape[lane] - machine.axis(lane).base.integer);
      store(output, offset, strides[lane], {machine.run(count, unchanged), static_cast<size_t>(count)}, keep_finite);
    }
  });
}

std::vector<Scalar> sample(const Program& program, const std::vector<int64_t>& shape,
                           const std::vector<int64_t>& positions) {
  std::vector<Scalar> values;
  Machine machine(program, shape.size(), std::clamp<int64_t>(std::ssize(positions), 1, max_lanes));
  for (int64_t first = 0; first < std::ssize(positions); first += max_lanes) {
    const int64_t count = std::min(max_lanes, std::ssize(positions) - first);
    for (int64_t lane = 0; lane < count; ++lane) {
      int64_t rest = positions[first + lane];
      for (size_t i = shape.size(); i-- > 0; rest /= shape[i]) {
        machine.axis(i).set_varying()[lane].integer = rest % shape[i];
      }
    }
    const Scalar* results = machine.run(count);
    values.insert(values.end(), results, results + count);
  }
  return values;
}

}  // namespace weft::graph
