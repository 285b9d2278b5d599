#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/executable.h"

// Generating tokens with a language model's plan. Its entries pass their values in named states, whose first axis is
// the batch's rows. `lengths` counts a row's tokens, those of this run included, and `slots` says where its cache is.
//
//   step       tokens, lengths, slots -> logits       one token of each row
//   prompt     prompt, lengths, slots -> logits       many tokens of one row; the logits are the last one's
//   encode     source, source_lengths, slots          fills a row's caches of the source
//   penalise   logits, seen, tokens, settings -> logits, seen
//   top_k      logits, settings -> logits             and likewise top_p
//   draw       logits, settings, seeds, lengths -> tokens, lengths
//   greedy     logits, lengths -> tokens, lengths
//
// With a `Generation::rotary_switch`, the first two also read `past_switch`, which is 1 for a sequence beyond it.
// The last two leave the states ready for the next step, so that needs nothing of the host.

namespace weft::runtime {

/// The columns of the state `settings`.
namespace setting {
inline constexpr int64_t inverse_temperature = 0;
inline constexpr int64_t noise = 1;  ///< 0 for a greedy row beside others, else 1.
inline constexpr int64_t top_k = 2;
inline constexpr int64_t top_p = 3;
inline constexpr int64_t repetition_penalty = 4;
inline constexpr int64_t count = 5;
}  // namespace setting

/// An exported library returns these numbers.
enum class Ending : uint8_t {
  none,
  stop_token,
  max_new_tokens,
  failed,  ///< The sequence got no token, and is as it was.
};

struct NextToken {
  int32_t token = -1;
  Ending ending = Ending::failed;
};

/// Sequences of tokens with their caches, for one thread at a time. A sequence is known by the number of its slot.
/// A call that throws changes no sequence that it does not name.
class Generator {
 public:
  /// `cache_limit` is in bytes; with 0, only the device limits the caches.
  explicit Generator(const std::shared_ptr<const Executable>& model, int64_t cache_limit = 0);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;
  ~Generator();

  int32_t open(const Sampling& sampling);
  void close(int32_t sequence);
  /// Runs the encoder on `count` elements of `Generation::source_type`, and empties the sequence.
  void encode(int32_t sequence, const void* source, int64_t count);
  /// Only records them. This and `rewind` start the count of new tokens anew.
  void append(int32_t sequence, std::span<const int32_t> tokens);
  /// Keeps the first tokens, with their cache.
  void rewind(int32_t sequence, int64_t length);
  const std::vector<int32_t>& tokens(int32_t sequence) const;
  int64_t cache_bytes() const;

  /// Brings up to `most` more tokens into the cache, but never the last, and returns how many. `logits` may be null, or
  /// takes a row for each.
  int64_t prefill(int32_t sequence, int64_t most, float* logits = nullptr);
  /// Adds a token to each sequence. `logits` may be null, or takes a row for each, as the model gave it. If some reach
  /// a limit, the others get their tokens, and then it throws.
  void step(std::span<const int32_t> sequences, std::span<NextToken> results, float* logits = nullptr);

 private:
  class Batch;
  std::unique_ptr<Batch> batch_;
};

}  // namespace weft::runtime
