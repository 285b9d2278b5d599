#pragma once

#include <set>

#include "ir/kernel.h"

namespace weft::ir {

/// The packs into which a kernel's blocks `post` for later ones. Each run must start with them zeroed.
std::set<Buffer> mailboxes_of(const Kernel& kernel);

}  // namespace weft::ir
