#pragma once

#include "tuner/document.h"

namespace weft::tuner {

/// What outputs are checked against when the data has none.
enum class Reference : uint8_t {
  best,  ///< ONNX Runtime where it is installed and can run the model, else Weft's own.
  onnx_runtime,
  weft,  ///< The unoptimised graph, which shares the import with what it checks.
};

/// How this machine reaches devices and tools. It comes from the user, and never from a project.
struct Environment {
  std::string worker;  ///< A command such as "ssh gpu1 weft worker". Empty runs the `weft` beside this program.
  std::string cache;   ///< A folder. Empty takes the user's.
  std::string python;  ///< An interpreter that has ONNX Runtime. Empty takes the `python3` on the PATH.
  std::vector<std::string> helpers;  ///< More workers, with devices like the first's, that share the tuning.
  Reference reference = Reference::best;
  bool operator==(const Environment&) const = default;
};

/// A target that a user may choose.
struct TargetOption {
  std::string name;  ///< For `Settings::target`.
  Target target;
  std::string obstacle;  ///< Why nothing can run on it here; empty if it can.
};

/// The worker and the tuning cache, each started when it is first needed. One thread uses a session at a time.
class Session {
 public:
  explicit Session(Environment environment = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Environment& environment() const;
  /// The default first.
  std::vector<TargetOption> targets(const Progress& progress = {});
  /// What to compile the document for: the worker's device, else the one that its results come from, else a typical
  /// one.
  TargetOption target_for(const Document& document, const Progress& progress = {});
  /// The document's results, with what the cache knows of the compilation's kernels. Call it after `compile`.
  Results recall(const Compilation& compilation, const Document& document, const Progress& progress = {});

  /// What the user should know, though it stopped nothing. Each is returned once.
  std::vector<std::string> take_warnings();

  /// What the operations work with.
  struct Parts;
  Parts& parts() { return *parts_; }

 private:
  std::unique_ptr<Parts> parts_;
};

}  // namespace weft::tuner
