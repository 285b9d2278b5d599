#pragma once

#include <bitset>
#include <cstdint>
#include <vector>

namespace weft::plan {

/// Which launches end before which others write.
class Order {
 public:
  /// Launches further apart than this count as unordered. That is always safe, and keeps the work linear.
  static constexpr int32_t horizon = 4096;

  /// A `serial` device runs one launch at a time, whatever their dependencies.
  explicit Order(bool serial) : serial_(serial) {}

  /// Adds the next launch, and returns those of its dependencies that the others do not imply, in order.
  std::vector<int32_t> append(std::vector<int32_t> dependencies);
  /// Adds something that the host does, which follows all before it and precedes all after it. Returns its number.
  int32_t barrier();
  int32_t size() const { return static_cast<int32_t>(ancestors_.size()); }
  bool precedes(int32_t first, int32_t second) const;

 private:
  bool serial_;
  std::vector<std::bitset<horizon>> ancestors_;  ///< Bit d stands for the launch d places earlier.
  std::vector<int32_t> barriers_;                ///< For each, the last barrier up to it, or -1.
};

}  // namespace weft::plan
