#pragma once

#include "simulator/machine.h"

namespace weft::simulator {

/// Who must be at an instruction before it runs.
enum class Party : uint8_t { thread, warp, warpgroup };

/// What an intrinsic does. Exactly one of the two functions is set.
struct Meaning {
  std::string_view name;
  Party party = Party::thread;
  /// For a warpgroup it runs once, as the last warp to arrive.
  void (*run)(const Step&) = nullptr;
  /// For an instruction that may wait: returns the lanes that are through it. The others try again later.
  Lanes (*attempt)(const Step&) = nullptr;
};

/// Null if the intrinsic has none.
const Meaning* find_meaning(std::string_view intrinsic);

std::span<const Meaning> synchronisation_meanings();
std::span<const Meaning> copy_meanings();
std::span<const Meaning> tensor_core_meanings();

}  // namespace weft::simulator
