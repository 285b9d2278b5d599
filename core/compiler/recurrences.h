#pragma once

#include "compiler/compilation.h"

// An import knows no target, and makes one operator of a recurrent layer wherever it can. On some targets a loop of
// matmuls is faster, since each of its steps uses the whole device.

namespace weft::compiler {

/// `import`; or if loops suit the target better, the same model with each recurrent layer as a loop. It goes by the
/// ranges of the dimensions, and not by where they are tuned, so that all points of a range agree.
ImportPtr suited_to(const Target& target, ImportPtr import, const script::Registry& plugins);

}  // namespace weft::compiler
