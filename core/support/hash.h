#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

// Content hashes (XXH3). They are the same on every machine and in every version, so they may be stored.

namespace weft {

/// 128 bits, as 32 hexadecimal digits.
std::string digest(std::string_view text);
std::string digest(std::span<const std::byte> bytes);

uint64_t hash64(std::string_view text);

/// The digest of a sequence of fields. Each is delimited, so ("ab", "c") and ("a", "bc") differ.
class Hasher {
 public:
  Hasher();
  Hasher& add(std::string_view text);
  Hasher& add(std::span<const std::byte> bytes);
  Hasher& add(int64_t number);
  std::string digest() const;

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

}  // namespace weft
