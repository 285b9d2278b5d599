#pragma once

#include "onnx/control_flow.h"
#include "support/error.h"

// Loops and branches over any values, sequences too, by way of those over tensors.

namespace weft::onnx {

struct ValueIteration {
  Values values;  ///< Those to carry, and then the tensors to stack.
  ir::Expr again = ir::boolean(true);
};

using ValueBody = std::function<ValueIteration(const ir::Expr& step, const Values& carried)>;

/// As `build_loop`. It returns what was carried, and then what was stacked.
Values loop_values(Context& context, const ir::Expr& trips, const Values& initial, const ValueBody& body);

/// As `build_branch`, with side 0 for a condition that holds.
std::optional<Values> branch_values(Context& context, const ir::Expr& condition,
                                    const std::function<Values(size_t side)>& side);

/// The tensor that a value must be.
Operand tensor_in(Context& context, const Value& value);

/// Returns the error of `kind` that `action` throws, if any, and then undoes all that it has built.
std::optional<Error> attempt(Context& context, ErrorKind kind, const std::function<void()>& action);

}  // namespace weft::onnx
