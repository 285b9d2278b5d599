#pragma once

#include <functional>

#include "graph/builder.h"

// What several kinds use to write their definitions, costs and forms.

namespace weft::graph {

using Dimensions = std::vector<size_t>;

inline bool is_one(const ir::Expr& extent) { return extent.as_integer() == 1; }
/// The elements of a shape, at the symbols' typical values.
double count_of(const ir::Shape& shape);
/// As "8×128×768".
std::string times_text(const ir::Shape& shape);

/// `term` of the elements of `x` that share the position `axes` outside the dimensions from `first` to before `last`.
ir::Expr reduce_over(ir::Op combine, const Source& x, ir::Indices axes, size_t first, size_t last,
                     const std::function<ir::Expr(const ir::Expr&)>& term = std::identity());

/// The type in which two operands of 8 bits are multiplied and summed: i32, or f32 for 8-bit floats. Nothing for
/// others.
std::optional<DType> accumulator_of(const Tensor& left, const Tensor& right);
/// The form of the same name for operands of 8 bits, if `op` has those.
std::optional<Form> with_operand_width(const Graph& graph, const Operator& op, std::optional<Form> form);

/// Whether templates can take all of the operator's tensors: they accumulate in float32, or in i32 if the second of two
/// operands of 8 bits is signed, and take no empty tensor.
bool suits_templates(const Graph& graph, const Operator& op);
bool suits_templates(const Tensor& tensor);

Dimensions between(size_t first, size_t end);
/// A tensor as it is.
FormOperand whole(const Graph& graph, TensorId tensor);
/// All the inputs and the result, as they are.
std::vector<FormOperand> operands_of(const Graph& graph, const Operator& op);
/// A view with each list of its dimensions flattened into one.
FormOperand regroup(const FormOperand& view, const std::vector<Dimensions>& groups);
/// The same of a tensor that is broadcast to `shape`.
FormOperand regroup(const Graph& graph, TensorId tensor, const ir::Shape& shape, const std::vector<Dimensions>& groups);
FormOperand regroup(const Graph& graph, TensorId tensor, const std::vector<Dimensions>& groups);
/// The input and the result, with the dimensions from `first` to below `end` as columns, and all others as rows.
std::vector<FormOperand> rows_of(const Graph& graph, const Operator& op, size_t first, size_t end);

}  // namespace weft::graph
