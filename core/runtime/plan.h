#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/dtype.h"

// A plan is all that running a model takes, but for the kernels' code and the weights' values.

namespace weft::runtime {

using ExprId = int32_t;    ///< Into `Plan::expressions`.
using BufferId = int32_t;  ///< Into `Plan::buffers`.

/// Stored plans hold these numbers, so new ones go at the end. Division rounds down, and by zero gives 0.
enum class Operation : uint8_t { constant, symbol, add, sub, mul, div, mod, min, max, equal, less, select };

/// Integer arithmetic on the symbols; a condition is 0 or 1. Its arguments come before it in the plan.
struct Expression {
  Operation operation = Operation::constant;
  int64_t value = 0;  ///< Of a constant; of a symbol, its number.
  std::array<ExprId, 3> arguments = {};
  auto operator<=>(const Expression&) const = default;
};

/// Who gives a symbol its value.
enum class Giver : uint8_t {
  caller,  ///< It is the whole of some extent of an input.
  step,    ///< It is found during the run.
  chance,  ///< It is drawn for each run, from the context's seed.
};

struct Symbol {
  std::string name;
  int64_t min = 0;
  int64_t max = 0;
  Giver giver = Giver::caller;
};

struct Requirement {
  ExprId condition = 0;
  std::string message;
};

/// An input or an output. It is row-major.
struct Port {
  std::string name;
  DType type = DType::f32;
  std::vector<ExprId> shape;
  int64_t max_bytes = 0;  ///< Over the symbols' ranges.
  std::string required;   ///< Of an input whose values were compiled into a shape: the bytes that it must hold.
  /// Of an output whose shape is found during the run. It lies in memory that grows, and has no `max_bytes`.
  bool found = false;
};

enum class Space : uint8_t {
  input,
  output,
  weights,
  arena,
  growing,  ///< For tensors whose size is found during the run. It grows to hold each buffer, and keeps its contents.
  state,    ///< Outlives a run, and is shared by the plan's entries.
};

/// Memory that a kernel takes.
struct Buffer {
  Space space = Space::arena;
  /// The number of the port, the state or the growing memory, or a position in bytes in the weights or the arena.
  int64_t base = 0;
  ExprId offset = 0;  ///< In bytes, from there.
  ExprId bytes = 0;
  auto operator<=>(const Buffer&) const = default;
};

/// A view for TMA, as `ir::TensorMap` describes it. Dimensions are outermost first.
struct TensorMap {
  BufferId source = 0;
  DType type = DType::f16;
  ExprId offset = 0;  ///< In elements, as the strides are.
  std::vector<ExprId> extents;
  std::vector<ExprId> strides;
  std::vector<int32_t> box;  ///< In im2col mode, {pixels, channels}.
  int32_t swizzle = 0;
  bool im2col = false;
  std::array<int32_t, 2> lower = {};  ///< This and the next two are (height, width), for im2col mode.
  std::array<int32_t, 2> upper = {};
  std::array<int32_t, 2> stride = {1, 1};
};

/// A compiled kernel, as far as launching it goes.
struct EntryPoint {
  std::string entry;  ///< An identifier, unique in the plan.
  int32_t threads = 1;
  int32_t cluster = 1;
  int64_t shared_bytes = 0;  ///< A block's dynamic shared memory; on the CPU, a thread's scratch memory.
  bool waits = false;        ///< It calls `wait_for_inputs`, and so may start before its dependencies end.
};

struct Launch {
  int32_t kernel = 0;
  int32_t group = 0;                ///< The fusion group that it computes.
  std::array<ExprId, 3> grid = {};  ///< With an extent under 1, nothing runs.
  std::vector<BufferId> buffers;
  std::vector<TensorMap> tensor_maps;
  std::vector<ExprId> symbols;
  std::vector<int32_t>
      dependencies;  ///< Earlier launches of its step, counted from the first; none implied by the others.
};

/// Stored plans hold these numbers, so new ones go at the end.
enum class Action : uint8_t {
  launch,   ///< Runs `count` launches, from `first` on.
  read,     ///< Waits for the device, and gives the 64-bit integers of `from` to the `symbols`.
  assign,   ///< Gives the `values` to the `symbols`, all at once.
  require,  ///< Fails with `text` unless `condition` holds.
  copy,     ///< The bytes of `from`, to `to`.
  jump,     ///< To `target`, unless `condition` holds.
  /// Runs the steps before `target` up to `values[0]` times, while `condition` holds. `symbols[0]` counts the
  /// iterations that are done, and `symbols[1]` numbers the present one.
  loop,
  repeat,  ///< Ends the body of the loop at `target`.
};

/// Something that the host does. Each ends before the next one's work on the device starts.
struct Step {
  Action action = Action::launch;
  int32_t first = 0;
  int32_t count = 0;
  int32_t target = 0;
  ExprId condition = 0;
  BufferId to = 0;
  BufferId from = 0;
  std::vector<int32_t> symbols;
  std::vector<ExprId> values;
  std::string text;  ///< The node that it is for.
};

/// The launches that were tuned at one point of the symbols' ranges. Each variant is right at every point, unless it
/// belongs to an entry.
struct Variant {
  std::vector<int64_t> point;    ///< A value for each symbol.
  std::vector<Launch> launches;  ///< In an order that can run.
  std::vector<Step> steps;       ///< Without any, a run is all the launches.
  std::string entry;             ///< In a plan with state: the name of what it does.
  std::vector<int64_t> least;    ///< With `most`, the range of each symbol that such a variant takes.
  std::vector<int64_t> most;
};

/// Memory that the entries of a plan pass their values in, in place of ports.
struct State {
  std::string name;
  int64_t bytes = 0;
  /// Of a key-value cache, which has an equal slot for each sequence and is backed by memory only where it is in use.
  int64_t token_bytes = 0;
  bool of_source = false;  ///< That cache holds what an encoder gave, and not the sequence's own tokens.
};

/// How a sequence's next token is chosen.
struct Sampling {
  float temperature = 0;  ///< 0 takes the likeliest token.
  int32_t top_k = 0;      ///< 0 keeps all.
  float top_p = 1;
  float repetition_penalty = 1;
  uint64_t seed = 0;
  int64_t max_new_tokens = 0;  ///< 0 sets no limit.
  std::vector<int32_t> stop_tokens;
};

/// What a language model's plan can generate. generator.h describes its entries.
struct Generation {
  int64_t context = 0;  ///< The most tokens of a sequence. It is 0 for any other plan.
  int64_t sequences = 0;
  int64_t vocabulary = 0;
  Sampling sampling;                  ///< What the model's own configuration asks for.
  std::vector<int32_t> start_tokens;  ///< What an encoder-decoder's sequences begin with.
  DType source_type = DType::i32;     ///< Of an encoder's input: token ids, or floats.
  std::vector<int64_t> source_shape;  ///< Of ids, their greatest number. Empty without an encoder.
  int64_t source_vocabulary = 0;      ///< Of those ids.
  int64_t source_tokens = 0;          ///< What an encoder of floats gives.
  int64_t rotary_switch = 0;          ///< If not 0, all tokens of a longer sequence have other rotary angles.
};

struct Copy {
  BufferId to = 0;
  BufferId from = 0;
};

/// What a plan for tuning does once before its runs: it packs its weights, then copies them.
struct Setup {
  std::vector<Launch> launches;
  std::vector<Copy> copies;
};

struct Plan {
  std::string device;        ///< "cpu", "cuda" or "sim".
  std::string architecture;  ///< "avx2", "sm_90".
  std::vector<Symbol> symbols;
  std::vector<Expression> expressions;
  std::vector<Requirement> requirements;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Buffer> buffers;
  std::vector<EntryPoint> kernels;
  std::vector<Variant> variants;  ///< At least one.
  Setup setup;
  int64_t weight_bytes = 0;
  int64_t arena_bytes = 0;
  int32_t growing_count = 0;
  std::vector<State> states;
  Generation generation;
};

/// Every weight, and every tensor in the arena, starts at a multiple of this.
inline constexpr int64_t buffer_alignment = 256;
constexpr int64_t aligned_size(int64_t bytes) {
  return (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
}

inline constexpr uint32_t plan_version = 4;

/// Equal plans give equal bytes. A plan is written in the earliest version that holds it, for older workers.
std::string serialize(const Plan& plan);
/// Throws for a damaged plan, and for one of a newer version.
Plan parse_plan(std::string_view bytes);

}  // namespace weft::runtime
