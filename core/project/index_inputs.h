#pragma once

#include <map>
#include <string>

#include "onnx/import.h"

namespace weft::project {

/// For each input whose values pick rows of a table, as token ids do, the fewest rows of such a table.
std::map<std::string, int64_t> rows_by_index_input(const onnx::Model& model, const onnx::Imported& imported);

}  // namespace weft::project
