#include <cmath>

#include "simulator/meanings.h"

// Runs a warp's threads side by side, so that an instruction is decoded once for all that are at it. Threads that part
// at a branch form strands, which wait apart and join again where they meet.

namespace weft::simulator {
namespace {

using ir::Op;
using ir::Scalar;
using Values = Warp::Values;

struct Operands {
  Lanes lanes;
  Values& to;
  const Values& a;
  const Values& b;

  template <class Function>
  bool on_integers(Function function) const {
    for_lanes(lanes, [&](int lane) { to[lane].integer = function(a[lane].integer, b[lane].integer); });
    return true;
  }

  template <class Function>
  bool on_floats(Function function) const {
    for_lanes(lanes, [&](int lane) {
      to[lane].real = function(static_cast<float>(a[lane].real), static_cast<float>(b[lane].real));
    });
    return true;
  }
};

// Short cuts for the operations that kernels spend their time in. Each returns false for one that it leaves to
// `ir::apply`.

/// Sums and products wrap at the width of `Integer`.
template <class Integer>
bool run_on_integers(Op op, const Operands& operands) {
  const auto wrapping = [&](auto function) {
    return operands.on_integers([=](uint64_t a, uint64_t b) { return static_cast<Integer>(function(a, b)); });
  };
  const auto dividing = [&](auto by_power_of_two) {
    return operands.on_integers([=](int64_t a, int64_t b) {
      const bool is_power_of_two = b > 0 && (b & (b - 1)) == 0;
      return is_power_of_two ? by_power_of_two(a, b)
                             : static_cast<Integer>(ir::apply(op, DType::i64, {a}, {b}).integer);
    });
  };
  switch (op) {
    case Op::add: return wrapping(std::plus());
    case Op::sub: return wrapping(std::minus());
    case Op::mul: return wrapping(std::multiplies());
    case Op::floor_div: return dividing([](int64_t a, uint64_t b) { return a >> std::countr_zero(b); });
    case Op::floor_mod: return dividing([](int64_t a, int64_t b) { return a & (b - 1); });
    case Op::bit_xor: return operands.on_integers(std::bit_xor());
    case Op::equal: return operands.on_integers(std::equal_to());
    case Op::less: return operands.on_integers(std::less());
    case Op::less_equal: return operands.on_integers(std::less_equal());
    case Op::logical_and: return operands.on_integers(std::logical_and());
    default: return false;
  }
}

bool run_on_floats(Op op, const Operands& operands) {
  switch (op) {
    case Op::add: return operands.on_floats(std::plus());
    case Op::sub: return operands.on_floats(std::minus());
    case Op::mul: return operands.on_floats(std::multiplies());
    default: return false;
  }
}

void run_binary(const Instruction& instruction, const Operands& operands) {
  const DType type = instruction.type;
  const bool narrow = type == DType::i32 || instruction.op == Op::logical_and;
  if (narrow && run_on_integers<int32_t>(instruction.op, operands)) return;
  if (type == DType::i64 && run_on_integers<int64_t>(instruction.op, operands)) return;
  if (type == DType::f32 && run_on_floats(instruction.op, operands)) return;
  for_lanes(operands.lanes,
            [&](int lane) { operands.to[lane] = ir::apply(instruction.op, type, operands.a[lane], operands.b[lane]); });
}

Scalar reinterpret(Scalar value, DType from, DType to) {
  std::array<std::byte, 8> bytes = {};
  ir::write_scalar(bytes.data(), from, value);
  return ir::read_scalar(bytes.data(), to);
}

/// Calls `body` once for each index that the lanes hold, with the lanes that hold it.
template <class Body>
void for_indices(Lanes lanes, const Values& indices, const Body& body) {
  while (lanes != 0) {
    const int64_t index = indices[first_of(lanes)].integer;
    int64_t difference = 0;
    for_lanes(lanes, [&](int lane) { difference |= indices[lane].integer ^ index; });
    const Lanes alike = difference == 0 ? lanes : only(first_of(lanes));
    body(alike, index);
    lanes &= ~alike;
  }
}

void copy(Lanes lanes, const Values& from, Values& to) {
  if (lanes == all_lanes) {
    to = from;
  } else {
    for_lanes(lanes, [&](int lane) { to[lane] = from[lane]; });
  }
}

void load(const Step& step, const Array& array, const Values& indices, Values& to) {
  if (array.buffer->scope == ir::Scope::registers) {
    for_indices(step.lanes, indices,
                [&](Lanes lanes, int64_t index) { copy(lanes, step.read_register(lanes, array, index), to); });
    return;
  }
  const DType type = array.buffer->type;
  const int size = size_of(type);
  for_lanes(step.lanes, [&](int lane) {
    const int64_t index = indices[lane].integer;
    if (array.buffer->scope == ir::Scope::global) {
      to[lane] = ir::read_scalar(step.global_bytes(lane, array.start, index * size, size), type);
    } else {
      step.check_index(only(lane), array, index);
      to[lane] = ir::read_scalar(step.block().shared.load(step, lane, array.start + index * size, size), type);
    }
  });
}

void store(const Step& step, const Array& array, const Values& indices, const Values& from) {
  if (array.buffer->scope == ir::Scope::registers) {
    for_indices(step.lanes, indices,
                [&](Lanes lanes, int64_t index) { copy(lanes, from, step.write_register(lanes, array, index)); });
    return;
  }
  const DType type = array.buffer->type;
  const int size = size_of(type);
  const bool is_global = array.buffer->scope == ir::Scope::global;
  if (is_global && !step.cluster.launch.globals[array.start].is_writable) {
    step.fault(step.lanes, "write to `{}`, which is an input", array.buffer->name);
  }
  for_lanes(step.lanes, [&](int lane) {
    const int64_t index = indices[lane].integer;
    if (is_global) {
      ir::write_scalar(step.global_bytes(lane, array.start, index * size, size), type, from[lane]);
    } else {
      std::array<std::byte, 8> bytes = {};
      ir::write_scalar(bytes.data(), type, from[lane]);
      step.check_index(only(lane), array, index);
      step.block().shared.store(step, lane, array.start + index * size, bytes.data(), size);
    }
  });
}

/// Runs an instruction after which all lanes go on to the next.
void run_plain(const Step& step, const Instruction& in) {
  Values* slots = step.warp.slots;
  Values& to = slots[in.to];
  const Values& a = slots[in.a];
  const Values& b = slots[in.b];
  const std::vector<Array>& arrays = step.cluster.launch.code.arrays;
  const auto map = [&](auto function) { for_lanes(step.lanes, [&](int lane) { to[lane] = function(lane); }); };
  switch (in.opcode) {
    case Opcode::move: return copy(step.lanes, a, to);
    case Opcode::unary: return map([&](int lane) { return ir::apply(in.op, in.type, a[lane]); });
    case Opcode::binary: return run_binary(in, {step.lanes, to, a, b});
    case Opcode::cast: return map([&](int lane) { return ir::convert(a[lane], in.type, in.result_type); });
    case Opcode::bitcast: return map([&](int lane) { return reinterpret(a[lane], in.type, in.result_type); });
    case Opcode::select: return map([&](int lane) { return a[lane].integer != 0 ? b[lane] : slots[in.c][lane]; });
    case Opcode::load: return load(step, arrays[in.c], a, to);
    case Opcode::store: return store(step, arrays[in.c], a, b);
    default:
      for (int64_t i = 0; i < arrays[in.c].length; ++i)
        step.warp.registers[arrays[in.c].start + i].written &= ~step.lanes;
  }
}

/// The last warp of the group to arrive runs the instruction for all four.
Lanes meet_warpgroup(const Step& step, int32_t at) {
  const std::span<Warp> group = step.warpgroup();
  if (step.warp.meeting == Warp::Meeting::none) {
    step.warp.meeting = Warp::Meeting::waiting;
    const auto is_here = [&](const Warp& warp) {
      return &warp == &step.warp || (warp.meeting == Warp::Meeting::waiting && warp.strands.front().next == at);
    };
    if (std::ranges::all_of(group, is_here)) {
      step.call->meaning->run(step);
      for (Warp& warp : group) warp.meeting = Warp::Meeting::over;
    }
  }
  if (step.warp.meeting == Warp::Meeting::waiting) return 0;
  step.warp.meeting = Warp::Meeting::none;
  return step.lanes;
}

/// Returns the lanes that are through the call.
Lanes run_call(Step step, const Instruction& instruction, int32_t at) {
  step.call = &step.cluster.launch.code.calls[instruction.c];
  step.result = instruction.to;
  const Meaning& meaning = *step.call->meaning;
  if (meaning.party != Party::thread && step.lanes != step.warp.lanes) return 0;
  if (meaning.party == Party::warpgroup) return meet_warpgroup(step, at);
  if (meaning.attempt != nullptr) return meaning.attempt(step);
  meaning.run(step);
  return step.lanes;
}

template <class Predicate>
Lanes lanes_where(Lanes lanes, const Predicate& predicate) {
  Lanes result = 0;
  for_lanes(lanes, [&](int lane) { result |= static_cast<Lanes>(predicate(lane)) << lane; });
  return result;
}

/// Where an instruction sends a strand: `leaving` go `distance` on, and the rest `rest_distance`.
struct Outcome {
  Lanes leaving;
  int32_t distance = 1;
  int32_t rest_distance = 1;
};

Outcome run_instruction(const Step& step, const Instruction& in, int32_t at) {
  Values* slots = step.warp.slots;
  switch (in.opcode) {
    case Opcode::call: return {run_call(step, in, at), 1, 0};
    case Opcode::skip: return {step.lanes, in.c};
    case Opcode::skip_unless:
      return {lanes_where(step.lanes, [&](int lane) { return slots[in.a][lane].integer == 0; }), in.c};
    case Opcode::repeat:
      return {
          lanes_where(step.lanes, [&](int lane) { return ++slots[in.to][lane].integer < slots[in.a][lane].integer; }),
          in.c};
    default: run_plain(step, in); return {step.lanes};
  }
}

void add_strand(Warp& warp, Strand strand) {
  const auto place = std::ranges::lower_bound(warp.strands, strand.next, {}, &Strand::next);
  if (place != warp.strands.end() && place->next == strand.next) {
    place->lanes |= strand.lanes;
  } else {
    warp.strands.insert(place, strand);
  }
}

/// Runs a strand until it waits, parts, exits or catches up with the next. Returns whether it moved.
bool run_strand(Cluster& cluster, Warp& warp, size_t number) {
  const std::vector<Instruction>& code = cluster.launch.code.instructions;
  auto [at, lanes] = warp.strands[number];
  warp.strands.erase(warp.strands.begin() + static_cast<ptrdiff_t>(number));
  const int64_t limit = number < warp.strands.size() ? warp.strands[number].next : std::ssize(code);
  for (bool has_moved = false; at < limit; has_moved = true) {
    const Step step = {cluster, warp, lanes, code[at].site};
    if (code[at].opcode == Opcode::exit) {
      exit_threads(step);
      return true;
    }
    const auto [leaving, distance, rest_distance] = run_instruction(step, code[at], at);
    if (leaving != 0 && leaving != lanes) {
      add_strand(warp, {at + distance, leaving});
      add_strand(warp, {at + rest_distance, lanes & ~leaving});
      return true;
    }
    if (leaving == 0 && rest_distance == 0) {
      add_strand(warp, {at, lanes});
      return has_moved;
    }
    at += leaving != 0 ? distance : rest_distance;
  }
  add_strand(warp, {at, lanes});
  return true;
}

}  // namespace

bool run_warp(Cluster& cluster, Warp& warp) {
  bool has_moved = false;
  // Running the earliest strand first lets it catch up with the others.
  for (size_t number = 0; number < warp.strands.size();) {
    const bool moved = run_strand(cluster, warp, number);
    has_moved |= moved;
    number = moved ? 0 : number + 1;
  }
  return has_moved;
}

}  // namespace weft::simulator
