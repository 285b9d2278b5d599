#pragma once

#include <string>
#include <vector>

#include "plan/build.h"

namespace weft::plan {

/// One thing that a program can do, for a range of its one symbol.
struct EntryBuild {
  std::string name;
  int64_t least = 1;
  int64_t most = 1;
  Build build;
};

/// One plan whose entries share their kernels and weights. Ports of one name become one state, so an output is the next
/// entry's input. An entry whose output has the name of its own input writes that in place, and so must compute it from
/// all that reads the input.
Build join_entries(std::vector<EntryBuild> entries, std::vector<runtime::State> caches);

}  // namespace weft::plan
