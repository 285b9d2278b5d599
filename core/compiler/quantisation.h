#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// The decisions that turn a float model into a quantised one. With the model they determine it, so they need no data.
// `core/quantise` makes and applies them.

namespace weft::compiler {

enum class CodeFormat : uint8_t {
  int8,  ///< Weights and activations.
  fp8,   ///< Weights and activations, as E4M3.
  int4,  ///< Weights alone, in blocks.
};
std::string_view name_of(CodeFormat format);
/// Throws `ErrorKind::invalid`.
CodeFormat parse_code_format(std::string_view text);

/// What calibration found for an activation. Each list is empty, or has a number for each channel.
struct TensorCoding {
  double limit = 0;              ///< The magnitude of the largest code, after smoothing. Larger values are clipped.
  bool is_unsigned = false;      ///< It was never negative, so its codes are uint8.
  std::vector<float> smoothing;  ///< Divides the activation, and multiplies the weights that read it.
  std::vector<float> means;      ///< For taking the weights' mean error out of the biases.
  std::vector<float> energies;   ///< Mean squares, which weigh the errors of int4 weights.
  bool operator==(const TensorCoding&) const = default;
};

struct Quantisation {
  CodeFormat format = CodeFormat::int8;
  int64_t block = 0;  ///< For int4: how many weights share a scale.
  /// The layers to quantise, each by the activation that it reads, or by its embedding table.
  std::map<std::string, TensorCoding> layers;
  /// Other tensors between convolutions, which are stored in 8 bits if their neighbours are.
  std::map<std::string, TensorCoding> links;
  bool operator==(const Quantisation&) const = default;
};

/// Numbers with spaces between them. `parse_channels` gives the same floats back, or throws `ErrorKind::invalid`.
std::string channels_text(const std::vector<float>& values);
std::vector<float> parse_channels(std::string_view text);

}  // namespace weft::compiler
