#pragma once

#include <string>

#include "target/target.h"

namespace weft {

/// This machine's processor as it would be with any vector unit of its family, to compile for one that it cannot run.
Target cpu_with(const std::string& architecture);

}  // namespace weft
