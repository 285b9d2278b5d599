#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/expr.h"

// A kind of operator is a struct of its attributes, in a file of this folder that holds all that the compiler knows of
// it: the Builder's methods that give its shape and definition, its `traits`, and those of these members in which it
// differs from the default. Later layers ask through the functions of the same names in graph.h.
//
//   flops(graph, op)           one for each element of the result
//   form(graph, op)            none: only the rule-based kernel runs it
//   yield(graph, op, other)    none
//   summed_terms(graph, op)    none
//   channel_axes(graph, op)    none
//   problem_text(graph, op)    the shape of the result, or of the first input if that is reduced
//   channel_order()            `traits.channel_order`
//   has_free_inputs()          `traits.free_inputs`
//   key()                      nothing
//   run(inputs, result)        none; a procedure needs it

namespace weft::graph {

using TensorId = int32_t;  ///< Into `Graph::tensors`; stable through the passes.

class Array;
struct Graph;
struct Operator;
struct Source;

/// What an operator wants of the place of dimension 1, the channels, in memory.
enum class ChannelOrder : uint8_t {
  unrelated,  ///< Dimension 1 of its result is not that of its inputs.
  kept,       ///< It works in any order, best in the same for its inputs and its result.
  last,       ///< Its first input and its result should be channels-last.
};

/// What holds of every operator of a kind.
struct Traits {
  bool injective = false;    ///< Its definition holds no reduction, so it can be computed where it is read.
  bool elementwise = false;  ///< It reads each input at the result's own position, so it can be an epilogue.
  bool view = false;         ///< It only renumbers the elements of its one input, and needs no kernel.
  bool only_moves = false;   ///< It copies elements, and can cost nothing between tensors of one type.
  bool looks_up = false;     ///< It may read only a few elements of a large input.
  /// It divides by sums of its own making, and meanwhile holds what it reads in registers or shared memory.
  bool normalises = false;
  bool free_inputs = false;  ///< Only its definition gives its inputs a meaning, so passes may drop or reorder them.
  /// Its elements depend on each other, as in a sort, so it has no compute definition. Its `run` is the reference, and
  /// each target has templates that take any size.
  bool procedure = false;
  bool rereads = false;        ///< A procedure that reads each element of its inputs many times.
  size_t matmul_operands = 0;  ///< How many leading inputs go to tensor cores.
  /// Its templates pack a constant second input, and so can give the columns of the result in any order.
  bool permutes_columns = false;
  ChannelOrder channel_order = ChannelOrder::unrelated;
};

/// A parameter of a template, as a view of one of the anchor's tensors.
struct FormOperand {
  TensorId tensor = -1;  ///< -1 for one that the anchor lacks; it reads as zero.
  ir::Shape shape;
  ir::Indices place;  ///< The tensor's indices, over `axes_of(shape)`.
  /// Over the same axes. Where it is false, an input reads as zero, and an output is not stored.
  ir::Expr exists = ir::boolean(true);
  /// Whether it only sums up the operand before it, so that a template can skip work, or else leave it out. Zeros are
  /// the true hint for an operand of zeros.
  bool is_hint = false;
  /// An input that templates also store to. Only they do, so the anchor has no rule-based kernel.
  bool is_written = false;
  /// An input that no earlier kernel of a run touches, so that a template may read it before `wait_for_inputs`.
  bool is_settled = false;
};

/// An anchor as templates see it: docs/script.md lists the forms. The output is the last operand.
struct Form {
  std::string name;
  std::vector<FormOperand> operands;
  std::map<std::string, ir::Expr> attributes;
};

/// Where an operator has its output channels, in its result and in its weight (its second input).
struct ChannelAxes {
  size_t result;
  size_t weight;
};

}  // namespace weft::graph
