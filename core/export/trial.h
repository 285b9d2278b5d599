#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "graph/array.h"
#include "runtime/executable.h"

// How a language model's plan or library is run to check it, and to time it.

namespace weft::exporting {

/// The calls of runtime/generator.h that a trial makes. Its sequences are greedy.
struct GeneratorCalls {
  int64_t vocabulary = 0;
  std::function<int32_t()> open;
  std::function<void(int32_t sequence, const graph::Array& source)> encode;
  /// Rewinds a sequence to `kept` tokens, and appends these.
  std::function<void(int32_t sequence, int64_t kept, std::span<const int32_t> tokens)> extend;
  /// Returns the tokens.
  std::function<std::vector<int32_t>(std::span<const int32_t> sequences, float* logits)> step;
};

/// The inputs are tokens, the length of a prefix of them for each sequence, and any source. All sequences take their
/// prefixes, then all take one more of the tokens, and then the first takes another. Returns the logits after each of
/// those, in that order, as one matrix.
std::vector<graph::Array> run_trial(const GeneratorCalls& calls, const std::vector<graph::Array>& inputs);
std::vector<graph::Array> run_trial(const std::shared_ptr<const runtime::Executable>& model,
                                    const std::vector<graph::Array>& inputs);
/// The position among the tokens that each row of the result is for.
std::vector<int64_t> trial_positions(const std::vector<graph::Array>& inputs);

/// The inputs are tokens for a whole context, pairs of a batch and a length in rising order of length, and any source.
/// Returns, for each pair, the microseconds of a greedy step: the mean of a run of steps that ends at that length.
graph::Array time_steps(const std::shared_ptr<const runtime::Executable>& model,
                        const std::vector<graph::Array>& inputs);

}  // namespace weft::exporting
