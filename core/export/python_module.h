#pragma once

#include <map>
#include <string>

namespace weft::exporting {

/// The text of an export's Python bindings. They ship as one file, which this joins from the modules of
/// templates/python. `values` are for their @KEY@s.
std::string python_module(std::map<std::string, std::string> values);

}  // namespace weft::exporting
