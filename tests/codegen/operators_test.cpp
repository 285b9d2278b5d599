#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "codegen/harness.h"
#include "ir/print.h"
#include "support/process.h"

namespace weft::codegen::test {
namespace {

using ir::Expr;
using ir::Op;
using ir::Scalar;

constexpr int64_t value_count = 16;
constexpr int64_t pair_count = value_count * value_count;

std::vector<Scalar> awkward_values(DType type) {
  std::vector<Scalar> values;
  if (is_float(type)) {
    for (const double real : {0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 300.7, 65520.0, 3e-6, 1e-40, -3e9, 1e19, HUGE_VAL,
                              -HUGE_VAL, std::nan("")}) {
      values.push_back(ir::convert({.real = real}, DType::f64, type));
    }
    return values;
  }
  for (const int64_t integer : {0, 1, -1, 2, 3, -7, 8, 15, 31, 32, 64, -128, 40000, 1 << 30}) {
    values.push_back(ir::convert({.integer = integer}, DType::i64, type));
  }
  values.push_back(ir::identity_of(Op::min, type));
  values.push_back(ir::identity_of(Op::max, type));
  return values;
}

std::vector<Op> operations_on(DType type) {
  using enum Op;
  if (is_half(type)) return {};
  if (type == DType::boolean) return {logical_and, logical_or, logical_not, equal, not_equal, min, max};
  std::vector<Op> ops = {add, sub, mul, div, rem, min, max, equal, not_equal, less, less_equal, neg, abs};
  if (is_integer(type)) {
    ops.insert(ops.end(), {floor_div, floor_mod, bit_and, bit_or, bit_xor, shift_left, shift_right, bit_not});
    return ops;
  }
  ops.push_back(pow);
  for (auto op = static_cast<int>(floor); op <= static_cast<int>(log1p); ++op) ops.push_back(static_cast<Op>(op));
  return ops;
}

/// Every operation and conversion of one type on every pair of awkward values, each into a buffer of its own.
struct Table {
  Table(DType type, int64_t lanes) {
    const ir::Buffer left = ir::make_buffer("left", type, {pair_count});
    const ir::Buffer right = ir::make_buffer("right", type, {pair_count});
    for (const Scalar first : awkward_values(type)) {
      for (const Scalar second : awkward_values(type)) {
        memory[left].push_back(first);
        memory[right].push_back(second);
      }
    }
    kernel = make_kernel({left, right}, {}, pair_count / lanes);
    ir::For loop = {ir::range_variable("v", lanes), ir::Loop::vector, {}};
    const Expr position = kernel.block[0] * lanes + loop.variable;
    const Expr a = ir::load(left, {position});
    const Expr b = ir::load(right, {position});
    for (const Op op : operations_on(type))
      results.push_back(ir::is_unary(op) ? ir::unary(op, a) : ir::binary(op, a, b));
    for (int to = 0; to < static_cast<int>(DType::index); ++to) results.push_back(ir::cast(static_cast<DType>(to), a));
    results.push_back(ir::select(position % 3 < 1, a, b));
    if (type == DType::f32) results.push_back(ir::minimum(ir::real(6), ir::maximum(a, ir::real(0))));
    if (type == DType::u32) results.push_back(ir::bitcast(DType::f32, a));
    for (const Expr& result : results) {
      outputs.push_back(ir::make_buffer("result", result->type, {pair_count}));
      kernel.globals.push_back({outputs.back(), true});
      memory[outputs.back()].resize(pair_count);
      loop.body.push_back(store(outputs.back(), position, result));
    }
    kernel.body = {{loop}};
  }

  ir::Kernel kernel;
  Memory memory;
  std::vector<Expr> results;
  std::vector<ir::Buffer> outputs;
};

bool agree(const Expr& result, Scalar found, Scalar expected) {
  if (!is_float(result->type)) return found.integer == expected.integer;
  if (found.real == expected.real || (std::isnan(found.real) && std::isnan(expected.real))) return true;
  const bool approximate = result->op >= Op::exp || result->op == Op::pow;
  return approximate && std::isfinite(expected.real) &&
         std::abs(found.real - expected.real) <= 1e-6 * std::abs(expected.real);
}

void check(DType type, int64_t lanes, const Target& target, const std::string& compiler = "c++") {
  const Table table(type, lanes);
  const Memory expected = interpret(table.kernel, table.memory);
  const Memory found = execute(table.kernel, target, table.memory, compiler);
  for (size_t r = 0; r < table.results.size(); ++r) {
    const ir::Buffer& output = table.outputs[r];
    for (size_t i = 0; i < pair_count; ++i) {
      ASSERT_TRUE(agree(table.results[r], found.at(output)[i], expected.at(output)[i]))
          << ir::to_string(table.results[r]) << " on " << name_of(type) << " values " << i / value_count << " and "
          << i % value_count << " in " << lanes << " lanes of " << target.architecture;
    }
  }
}

TEST(Operators, MeanWhatTheIrSaysOnEveryType) {
  const Target host = host_cpu();
  for (int type = 0; type < static_cast<int>(DType::index); ++type) {
    check(static_cast<DType>(type), host.vector_bytes / 4, host);
  }
}

TEST(Operators, MeanTheSameOnScalarsAndTheNarrowestVectors) {
  for (const DType type : {DType::boolean, DType::i32, DType::f16, DType::f32}) {
    check(type, 1, host_cpu());
    check(type, 4, host_levels().front());
  }
}

TEST(Operators, MeanTheSameToClang) {
  if (find_program("clang++").empty()) GTEST_SKIP() << "clang++ is not installed";
  for (const DType type : {DType::boolean, DType::i32, DType::f16, DType::f32}) check(type, 8, host_cpu(), "clang++");
}

TEST(Operators, CompileForOtherProcessors) {
  if (find_program("clang++").empty()) GTEST_SKIP() << "clang++ is not installed";
  const auto assembly = [](const std::string& triple, const Target& target) {
    Command command = compiler_flags(target);
    command.insert(command.begin(), {"clang++", "--target=" + triple, "-S", "-o", "-", "-x", "c++", "-"});
    const ProcessResult result =
        run_process(command, emit_cpu(Table(DType::f32, target.vector_bytes / 4).kernel, target).text);
    EXPECT_TRUE(result.status.ok()) << result.errors;
    return result.output;
  };
  EXPECT_NE(assembly("aarch64-linux-gnu", {.architecture = "neon"}).find("fmla"), std::string::npos);
  EXPECT_NE(assembly("x86_64-linux-gnu", {.architecture = "avx512", .vector_bytes = 64}).find("%zmm"),
            std::string::npos);
}

TEST(Operators, CompileAsCuda) {
  for (const DType type : {DType::boolean, DType::i8, DType::u64, DType::f16, DType::bf16, DType::f32, DType::f64}) {
    const std::optional<std::string> ptx = compile_to_ptx(Table(type, 2).kernel, typical_gpu("sm_80"));
    if (!ptx) GTEST_SKIP() << "NVRTC is not installed";
    EXPECT_NE(ptx->find(".entry test_"), std::string::npos);
  }
}

/// The worst error, in units of the last place, over floats spread evenly through all their bit patterns.
double worst_error(Op op, double (*exact)(double)) {
  constexpr int64_t count = 1 << 18;
  const ir::Buffer in = ir::make_buffer("in", DType::f32, {count});
  const ir::Buffer out = ir::make_buffer("out", DType::f32, {count});
  Memory memory = {{in, {}}, {out, std::vector<Scalar>(count)}};
  for (uint32_t i = 0; i < count; ++i) memory[in].push_back({.real = std::bit_cast<float>(i * 16383U)});
  ir::Kernel kernel = make_kernel({in}, {out}, count / 16);
  const Expr lane = ir::range_variable("v", 16);
  const Expr position = kernel.block[0] * 16 + lane;
  kernel.body = {{ir::For{lane, ir::Loop::vector, {store(out, position, ir::unary(op, ir::load(in, {position})))}}}};
  memory = execute(kernel, host_cpu(), memory);

  double worst = 0;
  for (size_t i = 0; i < count; ++i) {
    const double expected = exact(memory[in][i].real);
    const double found = memory[out][i].real;
    const float size = std::abs(static_cast<float>(expected));
    if (found == static_cast<float>(expected) || (std::isnan(found) && std::isnan(expected))) continue;
    const double error = std::abs(found - expected) / (std::nextafter(size, HUGE_VALF) - size);
    worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
  }
  return worst;
}

TEST(Operators, ApproximationsKeepTheirStatedError) {
  EXPECT_LE(worst_error(Op::exp, std::exp), 2);
  EXPECT_LE(worst_error(Op::log, std::log), 2);
  EXPECT_LE(worst_error(Op::sin, std::sin), 3);
  EXPECT_LE(worst_error(Op::cos, std::cos), 3);
  EXPECT_LE(worst_error(Op::erf, std::erf), 8);
  EXPECT_LE(worst_error(Op::tanh, std::tanh), 8);
}

}  // namespace
}  // namespace weft::codegen::test
