#pragma once

#include "project/project.h"

namespace weft::project {

/// Times the whole model, and adds that run to the document. Without `inputs`, it takes random ones.
Run& add_run(Session& session, const Compilation& compilation, Document& document, const Tensors& inputs,
             const Progress& progress = {});

}  // namespace weft::project
