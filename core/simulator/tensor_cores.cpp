#include <cstring>

#include "simulator/meanings.h"
#include "support/e4m3.h"
#include "support/half.h"

// `wgmma`, `mma.sync` and `ldmatrix`, with the fragment layouts of the PTX manual.

namespace weft::simulator {
namespace {

constexpr int chunk_bytes = SharedMemory::chunk_bytes;
constexpr int chunk_halves = 8;
constexpr int warp_rows = 16;
constexpr int depth = 16;
constexpr int byte_depth = 32;
constexpr int widest = 256;

/// Rows of A, or columns of B: each runs along k. One of 16-bit values has zeros in its second half.
using Line = std::array<float, byte_depth>;
using Chunk = std::array<uint16_t, chunk_halves>;

float widen(uint32_t bits, DType type) {
  return type == DType::f16 ? from_f16(static_cast<uint16_t>(bits)) : from_bf16(static_cast<uint16_t>(bits));
}

/// Sums of 32 products of these are exact in a float.
float widen_byte(uint32_t bits, DType type) {
  const auto byte = static_cast<uint8_t>(bits);
  if (type == DType::e4m3) return from_e4m3(byte);
  return static_cast<float>(type == DType::i8 ? static_cast<int8_t>(byte) : byte);
}

/// The type of B beside an A of `type`.
DType right_type(DType type) { return type == DType::u8 ? DType::i8 : type; }

/// Consecutive elements of a tensor in registers.
struct Run {
  const Array& array;
  int64_t first;
};

Run run_of(const Step& step, size_t position, int64_t length) {
  const Run run = {step.array(position), step.uniform(position)};
  step.check_index(step.lanes, run.array, run.first);
  step.check_index(step.lanes, run.array, run.first + length - 1);
  return run;
}

/// Spreads one register of each lane over eight lines, into the first or second half of k. With `f32` for a type, it
/// holds one tf32 value instead of a pair, and the rest of the line stays zero.
void unpack(const Warp::Values& values, DType type, std::span<Line> lines, int half) {
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto bits = static_cast<uint32_t>(values[lane].integer);
    if (is_code(type)) {
      for (int i = 0; i < 4; ++i)
        lines[lane / 4][half * chunk_bytes + lane % 4 * 4 + i] = widen_byte(bits >> 8 * i, type);
      continue;
    }
    float* pair = &lines[lane / 4][half * chunk_halves + lane % 4 * 2];
    pair[0] = type == DType::f32 ? std::bit_cast<float>(bits & 0xFFFFE000U) : widen(bits, type);
    pair[1] = type == DType::f32 ? 0.0F : widen(bits >> 16, type);
  }
}

void unpack_a(const Warp::Values* fragment, DType type, std::span<Line> rows, int halves = 2) {
  for (int i = 0; i < 2 * halves; ++i) unpack(fragment[i], type, rows.subspan(i % 2 == 0 ? 0 : 8), i / 2);
}

float dot(const Line& left, const Line& right, size_t terms) {
  std::array<float, 4> sums = {};
  for (size_t k = 0; k < terms; k += sums.size()) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += left[k + i] * right[k + i];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// Of each eight columns, a thread holds two neighbours in two rows that are eight apart.
void multiply(std::span<const Line> rows, std::span<const Line> columns, Warp::Values* sums, bool accumulates,
              DType type) {
  const size_t terms = is_code(type) ? byte_depth : depth;
  for (size_t i = 0; i < columns.size() / 2; ++i) {
    for (size_t lane = 0; lane < warp_size; ++lane) {
      const float product = dot(rows[lane / 4 + i / 2 % 2 * 8], columns[i / 4 * 8 + lane % 4 * 2 + i % 2], terms);
      ir::Scalar& sum = sums[i][lane];
      if (is_float(type)) {
        sum.real = accumulates ? static_cast<float>(sum.real) + product : product;
      } else {
        sum.integer = static_cast<int32_t>((accumulates ? sum.integer : 0) + static_cast<int64_t>(product));
      }
    }
  }
}

/// Where an operand of wgmma lies in shared memory.
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start(field(bits, 0)), leading(field(bits, 16)), stride(field(bits, 32)), swizzle(swizzles[bits >> 62]) {}

  static int64_t field(uint64_t bits, int shift) { return static_cast<int64_t>(bits >> shift & 0x3FFF) * chunk_bytes; }
  static constexpr std::array<int, 4> swizzles = {0, 128, 64, 32};
  static constexpr uint64_t known_bits = 0xC0003FFF3FFF3FFF;

  /// The chunk that holds eight values from k = 8 * half, for one row of A or column of B.
  int64_t along_k(int64_t line, int64_t half) const {
    if (swizzle == 0) return start + line / 8 * stride + line % 8 * chunk_bytes + half * leading;
    return swizzled(start + line / 8 * stride + line % 8 * swizzle + half * chunk_bytes, swizzle);
  }

  /// The chunk that holds eight columns from 8 * group, for one k.
  int64_t across_k(int64_t group, int64_t k) const {
    if (swizzle == 0) return start + group * stride + k / 8 * leading + k % 8 * chunk_bytes;
    const int64_t along = group * chunk_bytes;
    return swizzled(start + along / swizzle * leading + along % swizzle + k / 8 * stride + k % 8 * swizzle, swizzle);
  }

  int64_t start;
  int64_t leading;
  int64_t stride;
  int swizzle;
};

/// An argument on which all of the warpgroup must agree.
int64_t group_uniform(const Step& step, size_t position) {
  const int64_t value = step.uniform(position);
  for (Warp& warp : step.warpgroup()) {
    if (step.as(warp).uniform(position) != value) {
      step.as(warp).fault(all_lanes, "argument {} must be the same for all the threads of a warpgroup", position + 1);
    }
  }
  return value;
}

void read_operand(const Step& step, size_t position, DType type, bool is_transposed, std::span<Line> lines) {
  const auto bits = static_cast<uint64_t>(group_uniform(step, position));
  if ((bits & ~Descriptor::known_bits) != 0) {
    step.fault(step.lanes, "the descriptor {:#018x} has a base offset or reserved bits set", bits);
  }
  const Descriptor descriptor(bits);
  Access checked;
  for (int64_t i = 0; i < std::ssize(lines) * 2; ++i) {
    const int64_t address =
        is_transposed ? descriptor.across_k(i / depth, i % depth) : descriptor.along_k(i / 2, i % 2);
    Chunk chunk;
    std::memcpy(chunk.data(), step.block().shared.load_for_wgmma(step, address, checked), chunk_bytes);
    for (int j = 0; j < chunk_halves; ++j) {
      if (is_code(type)) {
        for (int k = 0; k < 2; ++k) lines[i / 2][i % 2 * chunk_bytes + 2 * j + k] = widen_byte(chunk[j] >> 8 * k, type);
        continue;
      }
      float& value = is_transposed ? lines[i / depth * 8 + j][i % depth] : lines[i / 2][i % 2 * 8 + j];
      value = widen(chunk[j], type);
    }
  }
}

/// Gives a run of registers to the tensor cores until the group that is now open has been waited for.
Warp::Values* lend(const Step& step, size_t position, int64_t length, bool is_read) {
  Warp& warp = step.warp;
  const auto [array, first] = run_of(step, position, length);
  for (int64_t i = first; i < first + length; ++i) {
    RegisterState& state = warp.registers[array.start + i];
    if (is_read) step.check_written(all_lanes, array, i);
    if (state.wgmma_fences == warp.wgmma_fences) {
      step.fault(all_lanes, "race: a wgmma_fence must come before this wgmma, and after other uses of `{}[{}]`",
                 array.buffer->name, i);
    }
    state.written = all_lanes;
    state.wgmma_group = warp.groups_committed + 1;
  }
  return &warp.slots[array.start + first];
}

// The product is made at once. Its operands stay marked as in use, which catches all that a later one would show.
void wgmma_of(const Step& step, DType type, bool has_a_registers, bool transposes_b) {
  const bool accumulates = group_uniform(step, 3) != 0;
  const int64_t n = step.uniform(4);
  if (n < 8 || n > widest || n % 8 != 0) step.fault(step.lanes, "n is {}, and not a multiple of 8 up to 256", n);

  std::array<Line, size_t{warps_in_group}* warp_rows> a = {};
  std::vector<Line> columns(n);
  if (!has_a_registers) read_operand(step, 1, type, false, a);
  read_operand(step, 2, right_type(type), transposes_b, columns);
  std::span<Line> rows = a;
  for (Warp& warp : step.warpgroup()) {
    if (has_a_registers) unpack_a(lend(step.as(warp), 1, 4, true), type, rows);
    multiply(rows, columns, lend(step.as(warp), 0, n / 2, accumulates), accumulates, type);
    rows = rows.subspan(warp_rows);
  }
}

template <bool HasARegisters>
void wgmma(const Step& step) {
  wgmma_of(step, static_cast<DType>(step.uniform(5)), HasARegisters, step.uniform(6) != 0);
}
void wgmma_int8(const Step& step) { wgmma_of(step, static_cast<DType>(step.uniform(5)), false, false); }
void wgmma_fp8(const Step& step) { wgmma_of(step, DType::e4m3, false, false); }

void wgmma_fence(const Step& step) { ++step.warp.wgmma_fences; }
void wgmma_commit(const Step& step) { ++step.warp.groups_committed; }

void wgmma_wait(const Step& step) {
  Warp& warp = step.warp;
  const int64_t complete = warp.groups_committed - step.uniform(0);
  if (complete <= warp.groups_complete) return;
  warp.groups_complete = static_cast<Epoch>(complete);
  warp.acquire(step.lanes, warp.tensor_cores, warp.groups_complete);
}

void check_whole_warp(const Step& step) {
  if (step.lanes != all_lanes) step.fault(step.lanes, "this instruction needs a whole warp of 32 threads");
}

Warp::Values* read_run(const Step& step, size_t position, int64_t length) {
  const auto [array, first] = run_of(step, position, length);
  for (int64_t i = first; i < first + length; ++i) step.read_register(all_lanes, array, i);
  return &step.warp.slots[array.start + first];
}

/// With one of `halves`, the second half of k is zeros.
void mma_of(const Step& step, DType type, int halves = 2) {
  check_whole_warp(step);
  std::array<Line, warp_rows> rows = {};
  std::array<Line, 8> columns = {};
  unpack_a(read_run(step, 1, int64_t{2} * halves), type, rows, halves);
  const Warp::Values* b = read_run(step, 2, halves);
  for (int half = 0; half < halves; ++half) unpack(b[half], right_type(type), columns, half);
  multiply(rows, columns, read_run(step, 0, 4), true, type);
}

void mma(const Step& step) { mma_of(step, static_cast<DType>(step.uniform(3))); }
void mma_narrow(const Step& step) { mma_of(step, static_cast<DType>(step.uniform(3)), 1); }
void mma_fp8(const Step& step) { mma_of(step, DType::e4m3); }
void mma_tf32(const Step& step) { mma_of(step, DType::f32); }

/// Four matrices of 8 by 8; each lane gives the address of one row.
template <bool IsTransposed>
void load_matrices(const Step& step) {
  check_whole_warp(step);
  SharedMemory& shared = step.block().shared;
  std::array<Chunk, warp_size> rows;
  for (int lane = 0; lane < warp_size; ++lane) {
    const int64_t address = step.address(1, lane);
    shared.check_range(step, lane, address, chunk_bytes, chunk_bytes);
    std::memcpy(rows[lane].data(), shared.load(step, lane, address, chunk_bytes), chunk_bytes);
  }
  const auto [array, first] = run_of(step, 0, 4);
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int row, int column) -> int64_t {
      return IsTransposed ? rows[matrix * 8 + column][row] : rows[matrix * 8 + row][column];
    };
    Warp::Values& values = step.write_register(all_lanes, array, first + matrix);
    for (int lane = 0; lane < warp_size; ++lane) {
      values[lane].integer = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

constexpr std::array meanings = {
    Meaning{"wgmma", Party::warpgroup, wgmma<false>},
    Meaning{"wgmma_registers", Party::warpgroup, wgmma<true>},
    Meaning{"wgmma_int8", Party::warpgroup, wgmma_int8},
    Meaning{"wgmma_fp8", Party::warpgroup, wgmma_fp8},
    Meaning{"wgmma_fence", Party::warp, wgmma_fence},
    Meaning{"wgmma_commit", Party::warp, wgmma_commit},
    Meaning{"wgmma_wait", Party::warp, wgmma_wait},
    Meaning{"mma", Party::warp, mma},
    Meaning{"mma_narrow", Party::warp, mma_narrow},
    Meaning{"mma_int8", Party::warp, mma},
    Meaning{"mma_fp8", Party::warp, mma_fp8},
    Meaning{"mma_tf32", Party::warp, mma_tf32},
    Meaning{"load_matrices", Party::warp, load_matrices<false>},
    Meaning{"load_matrices_transposed", Party::warp, load_matrices<true>},
};

}  // namespace

std::span<const Meaning> tensor_core_meanings() { return meanings; }

}  // namespace weft::simulator
