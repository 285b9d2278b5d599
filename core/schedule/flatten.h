#pragma once

#include <map>

#include "ir/kernel.h"

namespace weft::schedule {

/// How a buffer of several dimensions lies in one of one dimension.
struct Flat {
  ir::Buffer buffer;
  std::vector<ir::Expr> strides;
  bool constant = false;
  bool settled = false;
};

Flat row_major(const ir::Buffer& buffer);

/// The lowered kernel: every address is one simplified offset, and the arguments are listed.
/// `globals` has each global buffer that the kernel may use.
ir::Kernel flatten(ir::Kernel kernel, std::map<ir::Buffer, Flat> globals);

}  // namespace weft::schedule
