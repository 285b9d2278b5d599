#pragma once

#include "report/report.h"

namespace weft::report {

/// A row for each of the outcome's layers, with its type under `chosen`, which may be null.
Table layer_table(const quantise::Outcome& outcome, const Quantisation* chosen);
/// A row for each mix of its front.
Table front_table(const quantise::Outcome& outcome);

/// "q_proj and 2 more".
std::string layer_name(const quantise::LayerReport& layer);
/// "int8", or "float" for a layer that `chosen` leaves out.
std::string layer_type(const quantise::LayerReport& layer, const Quantisation* chosen);

}  // namespace weft::report
