#pragma once

#include <string>
#include <string_view>

#include "ir/kernel.h"

namespace weft::ir {

/// A lowered kernel as bytes, source lines included: what the `sim` device has for a binary.
std::string serialize(const Kernel& kernel);
/// Throws `ErrorKind::invalid` for bytes that are damaged or of a newer format.
Kernel deserialize(std::string_view bytes);

}  // namespace weft::ir
