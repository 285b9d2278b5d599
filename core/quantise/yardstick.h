#pragma once

#include "onnx/import.h"
#include "quantise/error.h"
#include "quantise/layers.h"

// Which tensors a quantised model's error is measured on.
//
// A detector ends by selecting rows, with a threshold, TopK or NonMaxSuppression. The least error in a score changes
// how many rows it returns, and their order, so its outputs cannot be compared element by element.

namespace weft::quantise {

struct Yardstick {
  std::vector<std::string> tensors;  ///< The model's outputs, or what the selected ones are selected from.
  std::string selection;             ///< The first node of such a final selection; empty if there is none.
  RowAxes row_axes;                  ///< Of the tensors that an earlier selection has put in order.
};

Yardstick find_yardstick(const Topology& topology, const onnx::Imported& imported);

}  // namespace weft::quantise
