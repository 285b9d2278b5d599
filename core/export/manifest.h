#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/plan.h"

namespace weft::exporting {

/// One of a library's targets.
struct TargetRecord {
  std::string target;   ///< "cuda:sm_90".
  std::string weights;  ///< Its file's name.
  std::string plan_hash;
  uint64_t weights_checksum = 0;  ///< Of the weights that the library was linked for.
  std::optional<double> error;    ///< This and the next are as in `Manifest`.
  std::string reference;
};

/// What the manifest records beyond the plan. Nothing in it should change between two exports of one project.
struct Manifest {
  std::string model_hash;
  std::map<std::string, std::string> options;  ///< "precision": "fp16".
  std::optional<double> error;                 ///< The library's largest relative error; none if it was not run.
  std::string reference;                       ///< What that error is against, or why the library was not run.
  std::string data_hash;  ///< Of the contents of the model's external weight files; empty if it has none.
  std::vector<TargetRecord> targets;
};

/// The text of NAME.json.
std::string manifest_text(const std::string& name, const runtime::Plan& plan, const Manifest& manifest);

struct EarlierExport {
  std::string library;  ///< Its bytes.
  std::vector<TargetRecord> targets;
};

/// Reads the export of that name, for packing new weights. Throws `ErrorKind::invalid` if there is none that takes any.
EarlierExport open_export(const std::string& folder, const std::string& name);

}  // namespace weft::exporting
