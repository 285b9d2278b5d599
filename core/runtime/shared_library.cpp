#include "runtime/shared_library.h"

#include <dlfcn.h>

#include "runtime/error.h"

namespace weft::runtime {

SharedLibrary::SharedLibrary(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw Error(Status::invalid_argument, dlerror());
  handle_.reset(handle, dlclose);
}

void* SharedLibrary::find(const std::string& name) const { return dlsym(handle_.get(), name.c_str()); }

}  // namespace weft::runtime
