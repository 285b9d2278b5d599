#pragma once

#include "compiler/settings.h"
#include "schedule/candidate.h"
#include "support/file_watch.h"
#include "support/progress.h"

// From a file to kernels, in three stages that need no device: `open_model`, `import_model` and `compile`.
// Each gives an immutable value, which any thread may read. A step within `compile` runs again only if its inputs have
// changed.

namespace weft::decoder {
struct Decoder;
}

namespace weft::compiler {

struct ModelFile {
  std::string path;
  std::string hash;  ///< Of the file, and of the sizes of its external weights.
  onnx::Model onnx;
  std::vector<FileWatch> files;
  std::shared_ptr<const ModelFile> unquantised;  ///< If this is a temporary copy, with a project's quantisation.

  /// The one that the user has, and a project names.
  const ModelFile& source() const { return unquantised ? *unquantised : *this; }
  /// Weights are read from their files when they are needed. Call this before trusting what was made from them.
  void require_unchanged() const;
};
using ModelPtr = std::shared_ptr<const ModelFile>;

ModelPtr open_model(const std::string& path, onnx::Faults faults = onnx::Faults::refuse);

/// What later stages have made of an import. A copy of an import may be changed, so it remembers nothing.
class Remembered {
 public:
  struct Stages;

  Remembered();
  Remembered(const Remembered& /*other*/) : Remembered() {}
  Remembered& operator=(const Remembered&) = delete;
  ~Remembered();

  Stages* operator->() const { return stages_.get(); }

 private:
  std::unique_ptr<Stages> stages_;
};

/// A model at some shapes. It may have unsupported nodes, which `onnx.unsupported` lists.
struct Import {
  ModelPtr model;
  onnx::Imported onnx;
  Remembered remembered;
  /// With `Settings::context`: the language model, of whose entry of that name `onnx` is the graph.
  std::shared_ptr<const decoder::Decoder> decoder;
  std::string entry;
};
using ImportPtr = std::shared_ptr<const Import>;

using Tensors = std::map<std::string, graph::Array>;

/// `data` gives the shapes that the settings leave open, and the values of inputs that determine a shape.
ImportPtr import_model(ModelPtr model, const Settings& settings, const Tensors& data = {},
                       onnx::Faults faults = onnx::Faults::refuse);

using KernelId = int32_t;  ///< Into `Compilation::kernels`.

/// What identical groups share. It is tuned once for all of them.
struct ModelKernel {
  std::string name;  ///< Its groups' name, with a number if that is needed. Decisions on other kernels leave it alone.
  std::string key;   ///< Stands for the workload and the architecture, in documents.
  schedule::Workload workload;
  std::vector<fusion::GroupId> groups;
  std::vector<schedule::Candidate> candidates;  ///< The first is the untuned default.
  double flops = 0;
  double bytes = 0;
};

/// Where a node of the model went.
struct Fate {
  std::vector<fusion::GroupId> groups;  ///< Those that compute it.
  /// What the import, the passes and fusion did to it, into `graph.history`. A node without a group has at least one.
  std::vector<size_t> changes;
};

struct Compilation {
  ImportPtr import;
  Target target;
  passes::Precision precision = passes::Precision::model;
  script::Registry registry;
  graph::Graph graph;  ///< After the passes.
  fusion::Partition partition;
  std::vector<ModelKernel> kernels;
  std::vector<KernelId> kernel_of;                ///< For each group.
  std::vector<Fate> fates;                        ///< For each node.
  std::vector<graph::ChoicePoint> choice_points;  ///< Of all stages, in their order.
  graph::ChoiceMap choices;                       ///< Those that the user or the tuner set.
  /// A sentence for each decision that finds nothing to apply to, as after the model has changed.
  std::vector<std::string> stale_decisions;
};
using CompilationPtr = std::shared_ptr<const Compilation>;

enum class Effort : uint8_t {
  full,
  reference,  ///< No optimisation, no fusion, and below 20 GFLOP no template: what `full` is checked against.
};

/// Throws `ErrorKind::unsupported`, with the whole list, if the import left anything out. It must be called again
/// when the settings or the decisions change, but not for a pin or for new results.
CompilationPtr compile(ImportPtr import, const Settings& settings, const Decisions& decisions, const Target& target,
                       const Progress& progress = {}, Effort effort = Effort::full);

/// Its Weft Script files are part of every compilation: `$XDG_DATA_HOME/weft/plugins`.
std::string user_plugin_folder();

/// The nodes of the model that a group computes, in the model's order.
std::vector<graph::NodeId> nodes_of(const Compilation& compilation, fusion::GroupId group);
/// The same, by name.
std::vector<std::string> node_names(const Compilation& compilation, fusion::GroupId group);
/// The tensors to add to `Decisions::keep_in_float32` so that a group's arithmetic and results stay in float32.
std::set<std::string> tensors_of(const Compilation& compilation, fusion::GroupId group);
/// The sizes of its problem: "128×3072×768".
std::string problem_text(const ModelKernel& kernel);
/// "fp16, batch=1, sequence=128".
std::string describe(const Compilation& compilation);
std::string describe(const Import& import, passes::Precision precision);
/// Removes the decisions that apply to nothing, and returns a sentence for each.
std::vector<std::string> remove_stale(const Compilation& compilation, Decisions& decisions);

}  // namespace weft::compiler
