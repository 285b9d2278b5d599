#pragma once

#include "graph/choices.h"

namespace weft::passes {

/// The choice point of `keep_filter_codes`. It trades time for memory, so only the user reverses it.
inline constexpr const char* codes_choice = "keep_codes";

/// What `keep_codes` does for a matmul, for the filter of a convolution and the weight of a recurrent layer. It comes
/// after the passes that rearrange filters, and after their precision is known.
void keep_filter_codes(graph::Graph& graph, graph::Chooser& chooser, bool gpu);

}  // namespace weft::passes
