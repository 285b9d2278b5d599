#pragma once

#include <string>

// Language models of two layers with seeded weights, in each form that exporters write.

namespace weft::decoder {

enum class Form : uint8_t {
  /// ONNX Runtime GenAI's. Its layers have rotary positions; one a window and a soft cap, and the other sinks.
  group_query,
  long_rope,     ///< The same, with other rotary tables past 8 tokens, which an `If` chooses.
  long_places,   ///< The next one, with other positions past 8 tokens, which a `Where` chooses.
  concatenated,  ///< Optimum's, with 48 learnt positions, and its embedding tied to its last matmul.
  quantised,     ///< The same, with that matrix in 4 bits.
  scattered,     ///< Opset 24's, with a cache of 64 tokens.
  merged,        ///< Optimum's of an encoder-decoder, under `use_cache_branch`.
};

inline constexpr int model_vocabulary = 1100;

/// Writes the model's files into a folder, and returns the decoder's.
std::string write_model(Form form, const std::string& folder);

}  // namespace weft::decoder
