#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/import.h"

// What the ports of a decoder's or an encoder's file are for.

namespace weft::decoder {

// The symbols of the import: how many tokens are new, how many came before them, and how many an encoder gave.
inline const std::string new_symbol = "new";
inline const std::string past_symbol = "past";
inline const std::string source_symbol = "source";

enum class Role : uint8_t {
  tokens,
  past,           ///< Keys or values, as [batch, heads, tokens, size].
  source_past,    ///< Likewise, for attention over an encoder's output.
  source,         ///< That output.
  mask,           ///< A one for each past and new token.
  source_mask,    ///< A one for each token of the source.
  positions,      ///< Of the new tokens.
  past_length,    ///< Where the new tokens are written.
  total_length,   ///< Past and new tokens together.
  last_position,  ///< One less than that.
  has_past,       ///< Chooses the branch of a merged decoder.
};

bool takes_cache(const onnx::Model& model);
/// Of each of the model's inputs, in order. Throws `ErrorKind::unsupported` for one that has none, and without a cache.
std::vector<Role> roles_of(const onnx::Model& model);
const onnx::Declaration& logits_of(const onnx::Model& model);
/// The output that gives the values of a `Role::source_past` input.
std::string present_of(const onnx::Model& model, const std::string& input);

/// A copy of the model for one sequence, whose inputs' extents are the symbols above. A cache of a fixed size has
/// become one that grows.
onnx::Model for_one_sequence(onnx::Model model, const std::vector<Role>& roles);
/// The element of a mask, a position or a length at `index` along its last axis. Nothing for the other roles.
std::optional<ir::Expr> element_of(Role role, const ir::Expr& index, const ir::Expr& past, const ir::Expr& fresh);

/// What the model, as it is in its file, takes to begin a sequence with these tokens. `source` is its encoder's output.
std::map<std::string, graph::Array> first_inputs(const onnx::Model& model, const graph::Array& tokens,
                                                 const graph::Array* source = nullptr);
/// Likewise of an encoder, whose first input is the source, and whose others are masks.
std::map<std::string, graph::Array> encoder_inputs(const onnx::Model& encoder, const graph::Array& source);

}  // namespace weft::decoder
