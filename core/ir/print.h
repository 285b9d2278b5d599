#pragma once

#include <string>

#include "ir/expr.h"

namespace weft::ir {

struct Kernel;

// Text for people, in the style of Weft Script.
std::string to_string(const Expr& expr);
std::string to_string(const Shape& shape);  ///< As `[batch, 128, 768]`.
std::string to_string(const Kernel& kernel);

}  // namespace weft::ir
