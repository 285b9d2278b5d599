#pragma once

#include "support/process.h"

namespace weft::client {

/// How to start a worker.
struct Address {
  std::string name;  ///< As `Worker::name`.
  Command command;
  bool local = false;  ///< It is the `weft` beside this program.
  Command ssh;         ///< Where Weft manages the far end: what runs a further argument in the host's shell.
};

/// Reads `Options::command`. Throws `ErrorKind::invalid` for a host that could pass for an option or for shell text.
Address parse_address(const std::string& text);

}  // namespace weft::client
