#include "support/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace weft {
namespace {

std::string to_text(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

XXH3_state_t* as_state(void* state) { return static_cast<XXH3_state_t*>(state); }

}  // namespace

std::string digest(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

std::string digest(std::span<const std::byte> bytes) { return to_text(XXH3_128bits(bytes.data(), bytes.size())); }

uint64_t hash64(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

Hasher::Hasher() : state_(XXH3_createState(), [](void* state) { XXH3_freeState(as_state(state)); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(as_state(state_.get()));
}

Hasher& Hasher::add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

Hasher& Hasher::add(std::span<const std::byte> bytes) {
  add(static_cast<int64_t>(bytes.size()));
  XXH3_128bits_update(as_state(state_.get()), bytes.data(), bytes.size());
  return *this;
}

Hasher& Hasher::add(int64_t number) {
  XXH3_128bits_update(as_state(state_.get()), &number, sizeof number);
  return *this;
}

std::string Hasher::digest() const { return to_text(XXH3_128bits_digest(as_state(state_.get()))); }

}  // namespace weft
