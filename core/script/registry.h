#pragma once

#include <map>

#include "script/formula.h"

namespace weft::script {

/// The path of each `.weft` file of a folder, by the bare name that it is imported by. A folder that is laid out like
/// `resources/kernels`, with `cpu`, `cuda` and `lib` in it, includes those three.
std::map<std::string, std::string> scripts_in(const std::string& folder);

/// The templates and custom operators that a compilation may use. Copies are cheap, and reading is safe from any
/// thread.
class Registry {
 public:
  /// The files of `resources/kernels`, or those of the folder that the environment variable WEFT_KERNELS names.
  static const Registry& built_in();

  /// Parses a file and adds its kernels and operators. A file of the same name is replaced, also for those that import
  /// it. Its own imports must have been added. A mistake throws a `ScriptError` (script/location.h), and changes
  /// nothing.
  void add(const std::string& file, const std::string& source);
  /// Likewise adds a file from disk, or all the `.weft` files of a folder, under their bare names, which it returns.
  /// What they import is looked for beside them, and then among the files that were added.
  std::vector<std::string> load(const std::string& path);
  /// The text of a file that was added.
  const std::string& source(const std::string& file) const;

  const std::vector<Template>& templates() const { return templates_; }
  const Template* find(const std::string& name) const;
  const std::vector<Formula>& formulas() const { return formulas_; }
  const Formula* find_formula(const std::string& name) const;

 private:
  struct Files;
  void link(Files files);

  std::shared_ptr<const Files> files_;
  std::vector<Template> templates_;
  std::vector<Formula> formulas_;
};

}  // namespace weft::script
