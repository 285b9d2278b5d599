#pragma once

#include <cmath>

#include "graph/array.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "support/error.h"

namespace weft::onnx {

/// How `actual` differs from a test case's output; empty if it does not. Integers must be equal. Floats must be within
/// 1e-4 plus 1e-3 of the expected value, or for 16 bits, 1e-2 plus 2e-2 of it.
inline std::string disagreement(const graph::Array& actual, const graph::Array& expected) {
  const DType type = expected.type();
  if (actual.type() != type || actual.shape() != expected.shape()) {
    return fmt::format("it is {}{}, not {}{}", name_of(actual.type()), ir::to_string(ir::make_shape(actual.shape())),
                       name_of(type), ir::to_string(ir::make_shape(expected.shape())));
  }
  for (int64_t i = 0, count = expected.size(); i < count; ++i) {
    const double got = actual.real_at(i);
    const double wanted = expected.real_at(i);
    const double tolerance = is_half(type) ? 1e-2 + 2e-2 * std::abs(wanted) : 1e-4 + 1e-3 * std::abs(wanted);
    const bool close = std::isfinite(wanted) ? std::abs(got - wanted) <= tolerance
                                             : got == wanted || (std::isnan(got) && std::isnan(wanted));
    if (is_float(type) ? !close : actual.at(i).integer != expected.at(i).integer) {
      return fmt::format("element {} is {}, not {}", i, got, wanted);
    }
  }
  return "";
}

}  // namespace weft::onnx
