#pragma once

#include <memory>
#include <mutex>

#include "common/library.h"
#include "onnxruntime/compiler.h"

namespace weft::provider {

/// A part of the graph, as an ONNX file.
struct PartFile {
  std::shared_ptr<TemporaryFolder> folder;
  std::string path;
  std::vector<std::string> inputs;
};

/// Runs a part. It compiles when it meets inputs that none of its libraries takes, and checks the library on them.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const Ort::ConstNode& node, PartFile part, const Compiler& compiler);

 private:
  struct Loaded;
  using Libraries = std::vector<std::shared_ptr<Loaded>>;  ///< The newest first.

  void compute(const Ort::KernelContext& context);
  void run(Loaded& loaded, const Ort::KernelContext& context) const;
  std::shared_ptr<const Libraries> libraries();
  /// False if none takes the inputs.
  bool try_to_run(const Libraries& candidates, const Ort::KernelContext& context) const;
  std::shared_ptr<Loaded> add_library(const Ort::KernelContext& context);
  void write_inputs(const Ort::KernelContext& context, const TemporaryFolder& folder) const;

  const PartFile part_;
  const Compiler& compiler_;
  std::map<std::string, size_t> inputs_;  ///< The positions in ONNX Runtime's node.
  std::map<std::string, size_t> outputs_;
  std::mutex compiling_;
  std::mutex mutex_;  ///< Of the pointer below. What it points to never changes.
  std::shared_ptr<const Libraries> libraries_ = std::make_shared<Libraries>();
};

}  // namespace weft::provider
