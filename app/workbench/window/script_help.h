#pragma once

#include "script/registry.h"
#include "widgets/code_view.h"

namespace weft::workbench {

/// docs/script.md, in Markdown.
QString script_manual();

/// The words that the manual's reference explains.
Vocabulary language_vocabulary();

/// Those, and what a file and its imports define.
Vocabulary vocabulary_of(const script::Registry& registry, const std::string& file);

}  // namespace weft::workbench
