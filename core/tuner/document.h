#pragma once

#include "tuner/results.h"

namespace weft::tuner {

/// A project in memory. It is a plain value that is cheap to copy, and it holds no command.
struct Document {
  std::string model;       ///< The path of the ONNX file.
  std::string model_hash;  ///< `ModelFile::hash` when the decisions were made; empty in a new document.
  Settings settings;
  Decisions decisions;
  Results results;

  /// A key of the file that means nothing to Weft, such as a misspelt one. A save writes it back.
  struct UnknownKey {
    std::string pointer;  ///< As JSON points to it: "/settings/precison".
    std::string value;    ///< In JSON.
    std::string warning;
  };
  std::vector<UnknownKey> unknown_keys;
};

/// Compiles with the document's settings and decisions, and with the choices that tuning kept.
CompilationPtr compile(ImportPtr import, const Document& document, const Target& target, const Progress& progress = {},
                       compiler::Effort effort = compiler::Effort::full);

/// What was measured for the kernel on the compilation's target; else nothing.
const KernelResults& results_of(const Compilation& compilation, const Results& results, const ModelKernel& kernel);

}  // namespace weft::tuner
