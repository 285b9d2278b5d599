#pragma once

#include <vector>

#include "compiler/compilation.h"
#include "decoder/decoder.h"

// A language model is several graphs, its entries. A compilation shows one of them, and the others are its other
// points.

namespace weft::compiler {

/// The entry that the settings name.
ImportPtr import_decoder(ModelPtr model, const Settings& settings, const script::Registry& registry);
decoder::Entry entry_of(const Import& import);
/// Those that a library holds, less `first`'s own.
std::vector<CompilationPtr> other_entries(const Compilation& first, const Settings& settings,
                                          const Decisions& decisions, const Progress& progress);

}  // namespace weft::compiler
