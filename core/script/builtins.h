#pragma once

#include "script/emitter.h"

namespace weft::script {

/// A function of the language itself.
struct Builtin {
  std::string_view name;
  size_t least_arguments;
  size_t most_arguments;
  Value (*run)(std::span<const Value> arguments, Emitter& emitter);
};

/// The type, constant, function or intrinsic of that name, or null.
const Value* find_predefined(std::string_view name);

/// Calls anything but a `fn`.
Value call_predefined(const Value& callee, std::span<const Value> arguments, Emitter& emitter);

/// `device.NAME`.
Value device_number(const Target& target, std::string_view name);

}  // namespace weft::script
