#pragma once

#include <set>

#include "onnx/import.h"
#include "passes/pipeline.h"
#include "project/results.h"

namespace weft::project {

/// What to compile the model for. Paths are absolute in memory, and relative in the file.
struct Settings {
  std::string target;  ///< "cpu", "cuda", "cuda:sm_80" or "sim". Empty takes the GPU if there is one, else the CPU.
  int threads = 0;     ///< On the CPU; 0 takes all.
  passes::Precision precision = passes::Precision::model;
  std::map<std::string, onnx::Extent> dimensions;
  std::map<std::string, std::vector<onnx::Extent>> shapes;  ///< By input.
  std::map<std::string, std::string> bindings;              ///< For inputs that determine a shape: a file of values.
  std::vector<std::string> cut;                             ///< If any, the model ends at these tensors.
  std::vector<std::string> plugins;                         ///< Weft Script files.
  bool operator==(const Settings&) const = default;
};

/// A schedule that the user fixed.
struct Pin {
  std::string kernel;  ///< The name that the kernel had, for messages.
  Schedule schedule;
  bool operator==(const Pin&) const = default;
};

/// What the user chose against Weft's own judgement. The sets hold names of tensors.
struct Decisions {
  std::set<std::string> split;
  std::set<std::string> fuse;
  std::set<std::string> keep_in_float32;
  std::map<std::string, Pin> pins;  ///< By `Kernel::key`.
  bool operator==(const Decisions&) const = default;
};

/// A `.weftproj` file. It is a plain value that is cheap to copy, and it holds no command.
struct Document {
  std::string model;       ///< The path of the ONNX file.
  std::string model_hash;  ///< `Model::hash` when the decisions were made; empty in a new document.
  Settings settings;
  Decisions decisions;
  Results results;
};

inline constexpr std::string_view project_extension = ".weftproj";
inline constexpr int project_version = 1;

bool is_project_path(const std::string& path);
/// Reads a project, or makes a new document for a model. The model is not opened, and may have moved.
/// A broken project, or one of a newer version, throws `ErrorKind::invalid`.
Document open_document(const std::string& path);
/// Replaces the file all at once, or not at all.
void save_document(const Document& document, const std::string& path);
/// The text of the file, were it saved in `folder`. Equal documents give equal text.
std::string to_text(const Document& document, const std::string& folder);

// Settings as users type them. The parsers throw `ErrorKind::invalid`.

std::string_view name_of(passes::Precision precision);  ///< "model", "fp32", "tf32", "fp16" or "bf16".
passes::Precision parse_precision(std::string_view text);
std::string to_string(const onnx::Extent& extent);  ///< "8", "1..32", or "1..32@8" to tune at 8.
onnx::Extent parse_extent(std::string_view text);
/// trtexec's spelling: `ids:8x128,'a:b':8`.
std::map<std::string, std::vector<onnx::Extent>> parse_shapes(std::string_view text);

/// The options of `weft` that give the document's settings and decisions, for its model.
std::vector<std::string> to_arguments(const Document& document);
/// The shell command that runs `weft VERB` on the document's model, with `arguments` at its end.
std::string command_line(const Document& document, const std::string& verb,
                         const std::vector<std::string>& arguments = {});

}  // namespace weft::project
