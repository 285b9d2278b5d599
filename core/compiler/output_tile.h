#pragma once

#include "compiler/compilation.h"

namespace weft::compiler {

/// Who computes each element of the anchor's result in a candidate's first block: on a GPU a thread, and on the CPU a
/// register tile, numbered as they are finished. It follows the template's stores, so it needs no task mapping in the
/// script. The shape is [rows, columns], without those that the block leaves alone; -1 marks an element that it skips.
/// There is none for a rule-based kernel, or where the places of the stores depend on data.
std::optional<script::MappingUse> output_tile(const Compilation& compilation, KernelId kernel,
                                              const Schedule& schedule);

}  // namespace weft::compiler
