#pragma once

#include <functional>

#include "compiler/compilation.h"
#include "onnx/tensor_file.h"

// Calibration data: many samples in a folder or an archive, of which one at a time is in memory.
// docs/quantising.md lists the layouts.

namespace weft::quantise {

using compiler::Tensors;

class Samples {
 public:
  /// Reads all of it once. Data that is empty, not finite or of the wrong shape throws `ErrorKind::invalid`, with the
  /// file's name. If `most` is not 0, only so many samples are used, evenly spread. The model must outlive it.
  Samples(const onnx::Model& model, const std::string& path, int64_t most = 0, const Progress& progress = {});

  /// The numbers of the samples to calibrate on, in rising order.
  const std::vector<int64_t>& calibration() const { return calibration_; }
  /// Every fourth, for measuring the error. There is one at least, unless there is only one sample.
  const std::vector<int64_t>& held_out() const { return held_out_; }
  /// What was converted, and what was not used.
  const std::vector<std::string>& notes() const { return notes_; }

  /// Visits the samples of those rising numbers. An `invalid` error from `visit` gets the sample's name.
  void read(const std::vector<int64_t>& numbers, const std::function<void(int64_t, const Tensors&)>& visit) const;
  Tensors first() const;
  /// With the inputs' open dimensions as the ranges that the samples cover.
  compiler::Settings covering(compiler::Settings settings) const;

 private:
  /// An input's array, which holds one sample or many.
  struct Source {
    onnx::ArrayPlace place;
    std::vector<int64_t> shape;  ///< Of one sample.
    int64_t count = 1;           ///< If it is less than its set's, every sample has the same values.
  };
  /// Arrays that belong together, one for each input.
  struct Set {
    std::string title;
    std::vector<Source> sources;
    int64_t count = 1;
  };

  void add_path(const std::string& path, int depth);
  void add_arrays(const std::string& title, std::vector<onnx::ArrayPlace> arrays);
  void divide(Set& set, std::unique_ptr<onnx::RowReader>& reader) const;
  void note(const std::string& sentence) const;

  const onnx::Body& graph_;
  std::vector<Set> sets_;
  std::vector<int64_t> calibration_;
  std::vector<int64_t> held_out_;
  mutable std::vector<std::string> notes_;
};

/// At most `most` of the numbers, evenly spread.
std::vector<int64_t> spread(const std::vector<int64_t>& numbers, int64_t most);

}  // namespace weft::quantise
