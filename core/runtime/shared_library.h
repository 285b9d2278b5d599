#pragma once

#include <memory>
#include <string>

namespace weft::runtime {

/// A library that stays loaded while a copy of this exists.
class SharedLibrary {
 public:
  /// Throws `Error` with the loader's message.
  explicit SharedLibrary(const std::string& path);

  /// Null if the library has no such symbol.
  void* find(const std::string& name) const;

 private:
  std::shared_ptr<void> handle_;
};

}  // namespace weft::runtime
