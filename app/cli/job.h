#pragma once

#include "arguments.h"
#include "project/project.h"

namespace weft::cli {

/// A command's source with its options applied, taken through the stages of compilation as far as the command asks.
class Job {
 public:
  /// Opens the document, the model and the data. Without a session to share, it makes its own.
  Job(const Arguments& arguments, Progress progress, std::shared_ptr<project::Session> shared = nullptr);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  /// Prints the warnings that are left.
  ~Job();

  const project::ModelPtr& model() const { return model_; }
  const project::ImportPtr& import();
  /// Before any other stage: has them start from this import.
  void set_import(project::ImportPtr import) { import_ = std::move(import); }
  /// Also adds what the cache knows to the document's results.
  const project::Compilation& compilation();
  project::CompilationPtr shared_compilation() {
    compilation();
    return compilation_;
  }
  /// Takes the compilation that tuning has made of the document.
  void adopt(project::CompilationPtr compilation) { compilation_ = std::move(compilation); }
  /// Those that `--kernel` names.
  std::vector<project::KernelId> named_kernels();
  /// What was given, else seeded inputs.
  project::Data data();
  /// The model's file, before any quantisation of the document's.
  const project::ModelPtr& float_model() const { return model_; }
  /// Drops the document's quantisation, and applies the command line's decisions to the float model.
  void decide_in_floats();
  void set_quantisation(std::shared_ptr<const project::Quantisation> quantisation);
  /// Writes the project, if `--save` asks for it.
  void save();

  const Arguments& arguments;
  const Progress progress;
  project::Document document;
  const std::shared_ptr<project::Session> shared_session;
  project::Session& session = *shared_session;

 private:
  void open_model();
  void read_data();
  /// Refuses to go on if a file that the command would write holds work of another kind.
  void check_destinations() const;
  /// The project that `--save` would replace, unless that is the source.
  std::optional<project::Document> earlier_project() const;
  /// The inputs that `--calibrate` names.
  std::vector<project::Tensors> read_calibration() const;
  /// Says which sizes were assumed, and which bindings have no effect.
  void print_assumptions();

  bool decided_ = false;
  project::ModelPtr model_;
  std::optional<project::Data> data_;
  project::ImportPtr import_;
  project::CompilationPtr compilation_;
};

}  // namespace weft::cli
