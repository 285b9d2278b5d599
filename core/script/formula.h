#pragma once

#include "script/template.h"

namespace weft::script {

/// An `operator` of Weft Script: an ONNX operator, given by its compute definition.
struct Formula {
  std::string name;  ///< With its domain: "com.example.Snake".
  std::vector<Parameter> parameters;
  bool has_kernel = false;
  std::string file;
  uint64_t hash = 0;  ///< Of that file and all that it imports.
  std::shared_ptr<const KernelSyntax> syntax;
};

/// A formula applied to the inputs of one node. It sees the dimensions that `...` stands for as one.
struct Application {
  struct Output {
    DType type = DType::f32;
    ir::Shape shape;       ///< As the formula sees it.
    ir::Shape full_shape;  ///< As the model does.
    ir::Expr body;         ///< A compute definition over `shape`. Its indices may stray outside the inputs.
  };

  std::vector<ir::Shape> input_shapes;  ///< As the formula sees them.
  std::vector<Output> outputs;
  std::map<std::string, ir::Expr> attributes;  ///< Defaults included.
};

/// `attributes` are constants of type `index` or `f32`. Throws `ErrorKind::unsupported` if the inputs or attributes are
/// not those that the formula takes, and a `ScriptError` for a mistake in it.
Application apply(const Formula& formula, const std::vector<Operand>& inputs,
                  const std::map<std::string, ir::Expr>& attributes);

/// Inputs and attributes that suit the formula's parameters, for trying it out. Each new name of a type is `type`, and
/// new names of extents take `sizes` in turn.
Problem sample_use(const Formula& formula, DType type, const std::vector<int64_t>& sizes);

}  // namespace weft::script
