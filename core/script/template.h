#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "target/target.h"

namespace weft::script {

struct KernelSyntax;

struct Parameter {
  std::string name;
  bool output = false;
  bool strided = false;  ///< Its loader takes only strided views of memory, and so no computed prologue.
};

/// A `kernel` of Weft Script.
struct Template {
  std::string name;
  std::string form;                      ///< What follows `for`: a built-in form such as "matmul", or an operator.
  std::vector<std::string> other_forms;  ///< Those after it.
  bool gpu = false;
  std::vector<Parameter> parameters;
  std::string file;
  std::string source;  ///< The text of `file`.
  uint64_t hash = 0;   ///< Of that text and all that it imports.
  std::shared_ptr<const KernelSyntax> syntax;

  bool takes(const std::string& form_name) const;
};

/// What a template's parameter stands for.
struct Operand {
  DType type = DType::f32;
  ir::Shape shape;
  bool constant = false;
  bool optional = false;  ///< A template may leave it out of its parameters.
  bool written = false;   ///< An input that a template may also store to.
};

/// One use of a template.
struct Problem {
  std::vector<Operand> operands;               ///< One for each parameter, optional ones included.
  std::map<std::string, ir::Expr> attributes;  ///< Read as `op.NAME`.
  Target target;
};

/// A value for each `tune`, in the template's order.
using Choices = std::vector<std::pair<std::string, int64_t>>;

/// A point of a tuning space.
struct Point {
  Choices choices;
  std::string rejection;  ///< The text of the `require` that failed, if one did.
  double cost = 0;        ///< The template's own estimate, in microseconds. It only orders the search.
};

/// Runs the statements before `launch` for every choice. A `require` that fails before the last `tune` gives one point.
std::vector<Point> enumerate(const Template& schedule, const Problem& problem);

/// A `pack`: a tensor derived from the inputs before the kernel runs.
struct Pack {
  ir::Buffer buffer;
  /// Over `axes_of(buffer->shape)`; of its type; loads from operands and earlier packs. A `global` tensor has none: the
  /// kernel writes it.
  ir::Expr body;
};

/// A task mapping that the kernel loops over, kept so that it can be drawn.
struct MappingUse {
  std::string text;  ///< "repeat(2, 1) * spatial(4, 32)".
  ir::SourceLine source;
  std::vector<int64_t> shape;
  std::vector<int32_t> owners;  ///< The worker of each task, row-major.
};

/// A template with its choices made, before fusion. The kernel addresses `operands` and `packs` by their own
/// dimensions. Its `globals` and `symbols`, and the strides of its tensor maps, are left for the schedule to fill.
struct Instance {
  ir::Kernel kernel;
  std::vector<ir::Buffer> operands;
  std::vector<Pack> packs;
  std::vector<MappingUse> mappings;
};

/// Throws `ErrorKind::unsupported` with the reason if the choices are rejected or exceed the device, and
/// `ErrorKind::invalid` with file, line and column for a mistake in the script.
Instance instantiate(const Template& schedule, const Problem& problem, const Choices& choices);

}  // namespace weft::script
