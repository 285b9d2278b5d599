#pragma once

#include "compiler/compilation.h"

namespace weft::quantise {

/// Throws `ErrorKind::invalid` if a quantised model at `path`, or its weights, would replace a file of the float model.
void require_apart(const std::string& path, const compiler::ModelFile& model);

}  // namespace weft::quantise
