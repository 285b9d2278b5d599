#pragma once

#include "measure/measure.h"

namespace weft::measure {

/// Runs the model on `inputs`, and returns the document's settings with each extent from data, and each loop's trip
/// count, tuned where it then was. Those that the settings already place stay.
Settings with_found_sizes(Session& session, const Compilation& compilation, const Document& document,
                          const Tensors& inputs, const Progress& progress = {});

}  // namespace weft::measure
