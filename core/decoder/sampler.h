#pragma once

#include <array>
#include <string_view>

#include "graph/builder.h"

namespace weft::decoder {

/// The entries that lead from logits to tokens. runtime/generator.h says what each takes and gives.
inline constexpr std::array<std::string_view, 5> sampler_entries = {"penalise", "top_k", "top_p", "draw", "greedy"};

void build_sampler(graph::Builder& builder, std::string_view entry, const ir::Expr& rows, int64_t vocabulary);

}  // namespace weft::decoder
