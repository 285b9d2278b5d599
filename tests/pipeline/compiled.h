#pragma once

#include "graph/array.h"
#include "plan/build.h"

namespace weft::test {

/// Runs a build for `cpu` or `sim` once, in this process. Outputs begin as NaN.
std::vector<graph::Array> run_build(const plan::Build& build, const Target& target, std::vector<graph::Array> inputs);

}  // namespace weft::test
