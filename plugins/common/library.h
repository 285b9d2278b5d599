#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "export/shipped/interface.h"
#include "runtime/error.h"
#include "runtime/shared_library.h"

// An exported library, through its C interface. Failures throw `runtime::Error` with the library's status and message.

namespace weft::plugin {

/// Declares a member for one of the library's functions, which has the type of the one that it forwards to.
#define WEFT_LIBRARY_FUNCTION(library, function) \
  decltype(shipped::function)* function = (library).template find<decltype(shipped::function)>(#function)

class Library {
  runtime::SharedLibrary file_;
  std::string name_;
  std::vector<int64_t> rows_;  ///< For each input, those of the table that it indexes, or 0.

 public:
  /// Loads libNAME.so from the folder, which also has its weights and its manifest.
  Library(const std::string& folder, const std::string& name);

  template <class Function>
  Function* find(const char* function) const {
    return reinterpret_cast<Function*>(address_of(function));
  }
  void check(weft_status status) const;
  /// Refuses an index that lies outside its table, where the library would read the nearest row. It looks only at
  /// host memory.
  void check_indices(std::span<const weft_tensor> tensors) const;
  /// Loads the kernels and the weights. The library must outlive the result.
  std::shared_ptr<shipped::ModelHandle> load(int gpu, int threads) const;

  const std::string& name() const { return name_; }
  bool on_gpu() const { return std::string_view(device()) == "cuda"; }

  std::vector<const weft_port*> inputs;
  std::vector<const weft_port*> outputs;

  WEFT_LIBRARY_FUNCTION(*this, last_error);
  WEFT_LIBRARY_FUNCTION(*this, device);
  WEFT_LIBRARY_FUNCTION(*this, decoder);
  WEFT_LIBRARY_FUNCTION(*this, output_shape);
  WEFT_LIBRARY_FUNCTION(*this, output_is_found);
  WEFT_LIBRARY_FUNCTION(*this, run_into);
  WEFT_LIBRARY_FUNCTION(*this, fetch);
  WEFT_LIBRARY_FUNCTION(*this, sequence_open);
  WEFT_LIBRARY_FUNCTION(*this, sequence_close);
  WEFT_LIBRARY_FUNCTION(*this, sequence_encode);
  WEFT_LIBRARY_FUNCTION(*this, sequence_append);
  WEFT_LIBRARY_FUNCTION(*this, sequence_prefill);
  WEFT_LIBRARY_FUNCTION(*this, step);

 private:
  void* address_of(const char* function) const;
};

inline std::string_view name_of(const weft_port& port) { return {port.name, port.name_length}; }
int64_t element_count(std::span<const int64_t> shape);

/// Memory of the host's for an output.
struct Room {
  void* data = nullptr;
  weft_memory memory = WEFT_HOST;
};
/// Is asked once for each output, when its shape is known.
using Placer = std::function<Room(size_t output, std::span<const int64_t> shape)>;

/// A context, for one run at a time.
class Runner {
 public:
  Runner(const Library& library, const shipped::ModelHandle& model);

  /// Inputs whose shapes the library does not take are refused before any output is placed.
  void run(std::span<const weft_tensor> inputs, const Placer& place, void* stream = nullptr);

 private:
  void find_output_shapes(std::span<const weft_tensor> inputs);

  const Library& library_;
  std::shared_ptr<shipped::Context> context_;
  std::vector<int64_t> input_shapes_;  ///< For which `shapes_` holds: each rank, and then its extents.
  std::vector<int64_t> scratch_;
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<weft_result> results_;
};

}  // namespace weft::plugin
