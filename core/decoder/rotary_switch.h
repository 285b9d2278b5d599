#pragma once

#include <map>

#include "decoder/decoder.h"

// Long-context rotary scaling (LongRoPE) turns all of a sequence's tokens by other angles once it passes some length.
// Such a model is recognised twice, with its test of the length decided each way, and keeps both sets of tables.

namespace weft::decoder {

/// The model's tests of the length, by their nodes, each with what it gives for a short sequence.
struct RotarySwitch {
  int64_t length = 0;  ///< Of the longest sequence that is short.
  std::map<size_t, graph::Array> tests;
};

/// The nodes that compare something with a length within the context, each with that length.
std::map<size_t, int64_t> comparisons_with_lengths(const onnx::Model& model, int64_t context);

onnx::Model with_switch_decided(onnx::Model model, const RotarySwitch& found, bool is_long);

/// Puts the short sequences' positions after the context's, in each table that differs. Throws
/// `ErrorKind::unsupported` if anything else does.
void add_short_tables(Decoder& decoder, const Decoder& short_one);

}  // namespace weft::decoder
