#pragma once

#include <set>

#include "onnx/import.h"
#include "passes/pipeline.h"
#include "script/template.h"

namespace weft::compiler {

/// A template with its parameters, or the rule-based kernel.
struct Schedule {
  std::string name;
  script::Choices choices;
  bool operator==(const Schedule&) const = default;
};

/// "matmul_wgmma rows=64 columns=128".
std::string to_string(const Schedule& schedule);
/// Reads what `to_string` writes, or throws `ErrorKind::invalid`.
Schedule parse_schedule(std::string_view text);

struct Quantisation;  // In quantisation.h.

/// What to compile the model for. Paths are absolute in memory, and relative in the file.
struct Settings {
  std::string target;  ///< "cpu", "cuda", "cuda:sm_80" or "sim". Empty takes the GPU if there is one, else the CPU.
  int threads = 0;     ///< On the CPU; 0 takes all.
  passes::Precision precision = passes::Precision::model;
  std::map<std::string, onnx::Extent> dimensions;
  std::map<std::string, std::vector<onnx::Extent>> shapes;  ///< By input.
  std::map<std::string, std::string> bindings;              ///< For inputs that determine a shape; see bindings.h.
  std::vector<std::string> cut;                             ///< If any, the model ends at these tensors.
  std::vector<std::string> plugins;                         ///< Weft Script files.
  int64_t context = 0;    ///< Unless 0, the model is a language model that keeps so many tokens of each sequence.
  int64_t sequences = 1;  ///< How many it keeps at once.
  std::string entry;      ///< The entry of such a model that a compilation shows. Empty is "step".
  std::shared_ptr<const Quantisation> quantisation;  ///< It applies when the model is opened.
  std::vector<std::string> start;                    ///< If any, the model starts at these tensors.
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
  std::map<std::string, Pin> pins;  ///< By `ModelKernel::key`.
  graph::ChoiceMap choices;         ///< Of choice points, other than those that `split` and `fuse` decide.
  bool operator==(const Decisions&) const = default;
};

// Settings as users type them. The parsers throw `ErrorKind::invalid`.

std::string_view name_of(passes::Precision precision);  ///< "model", "fp32", "tf32", "fp16" or "bf16".
passes::Precision parse_precision(std::string_view text);
std::string to_string(const onnx::Extent& extent);  ///< "8", "1..32", or "1..32@8" to tune at 8.
onnx::Extent parse_extent(std::string_view text);
/// trtexec's spelling: `ids:8x128,'a:b':8`.
std::map<std::string, std::vector<onnx::Extent>> parse_shapes(std::string_view text);

}  // namespace weft::compiler
