#pragma once

#include <span>
#include <string_view>

#include "ir/expr.h"

// The one table of intrinsics. Weft Script checks calls against it, and the CUDA generator prints from it.

namespace weft::ir {

enum class ParameterKind : uint8_t {
  value,           ///< A scalar of `type`; without a type, any 32-bit number or an `index` that fits in 32 bits.
  constant,        ///< An integer or boolean known at compile time.
  half_type,       ///< `f16` or `bf16`, passed as the `index` constant of its DType.
  byte_type,       ///< `i8` or `u8`, likewise.
  shared_address,  ///< An `index`: the address of a shared buffer's element, or arithmetic on one.
  registers,       ///< The `address` of the first of a run of registers of `type`; without a type, of any 32-bit one.
  global_address,  ///< The `address` of an element in global memory.
  output,          ///< The `address` of an element of an `out` operand.
  tensor_map,      ///< `address(handle, {})`.
  coordinates,     ///< All the remaining arguments: an `index` for each dimension of the map, outermost first.
};

enum class Access : uint8_t { read, write, update };

struct Parameter {
  std::string_view name;
  ParameterKind kind = ParameterKind::value;
  std::optional<DType> type;

  // Of `registers`: the run has `length` registers, or else the argument at `length_argument` over `length_divisor`.
  Access access = Access::read;
  int length = 0;
  int length_argument = 0;
  int length_divisor = 1;
};

enum class Result : uint8_t { none, f32, u32, as_first_argument };

struct Intrinsic {
  std::string_view name;
  std::vector<Parameter> parameters;
  /// `$N` stands for argument N, `$r` for the result and `$#` for the number of coordinates. Those that fusion resolves
  /// have no text at all.
  std::optional<std::string_view> ptx;
  int least_capability = 1;  ///< 1 is any GPU; 0 is the CPU too, whose generator has its own text.
  int greatest_capability = std::numeric_limits<int>::max();
  Result result = Result::none;
  bool has_effect = true;  ///< If so, a call is never moved, repeated or dropped.
  int ignored_below = 0;   ///< On a GPU of a lesser capability than this, it does nothing.

  /// `capability` is 0 for a CPU.
  bool runs_on(int64_t capability) const { return capability >= least_capability && capability <= greatest_capability; }
  /// The type of the call's node; `boolean` when there is no result.
  DType result_type(const std::vector<Expr>& arguments) const;
};

std::span<const Intrinsic> intrinsics();
/// Null if there is none of that name.
const Intrinsic* find_intrinsic(std::string_view name);

/// How many registers a `registers` parameter spans in a call with these arguments.
int64_t run_length(const Parameter& parameter, const std::vector<Expr>& arguments);

struct CudaCall {
  std::string definition;  ///< A device function, to be printed once before the kernel. Many calls share one.
  std::string expression;  ///< Its call, without a semicolon.
};

/// `arguments` has the C++ text of each of the call's arguments. That of a shared address is an integer in the shared
/// window; of any other address, a pointer: `&sum[8]`, or `&map` for a `__grid_constant__` parameter. Registers are
/// arrays of `float`, `int` or `unsigned`.
CudaCall cuda_call(const Expr& call, const std::vector<std::string>& arguments);

}  // namespace weft::ir
