#pragma once

#include <gtest/gtest.h>

#include "ir/kernel.h"

// Runs a kernel of Weft Script on plain row-major tensors, with no graph and no fusion.

namespace weft::simulator {

struct Tensor {
  DType type = DType::f32;
  std::vector<int64_t> shape;
  std::vector<float> values;
};

/// Small integers, so that sums of products are exact in every float type.
Tensor random_tensor(DType type, std::vector<int64_t> shape);
/// Filled with NaN.
Tensor output_tensor(std::vector<int64_t> shape);

/// The one kernel of `source`, which errors call `test.weft`, with its buffers flattened.
ir::Kernel lower_script(const std::string& source, const std::vector<Tensor>& operands);
/// The values of the last operand after a run.
std::vector<float> run_script(const std::string& source, const std::vector<Tensor>& operands);

/// `source` with its one occurrence of `from` replaced.
std::string edited(std::string source, std::string_view from, std::string_view to = "");
/// Whether a run fails with a message that holds each of `phrases`.
testing::AssertionResult faults(const std::string& source, const std::vector<Tensor>& operands,
                                const std::vector<std::string>& phrases);

}  // namespace weft::simulator
