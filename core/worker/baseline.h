#pragma once

#include <optional>

#include "runtime/device.h"
#include "schedule/workload.h"
#include "worker/messages.h"

// Vendor libraries, as baselines. They are loaded when asked for, so Weft starts without them.

namespace weft::worker {

/// The workload's anchor, with the bias and the ReLU that follow it, if it is a matmul or a convolution of floats.
std::optional<VendorProblem> vendor_problem(const schedule::Workload& workload);

/// A missing library, or a problem that it refuses, gives an `absence`.
Baseline time_baseline(const TimeBaseline& request, const Target& target, runtime::Device& device, int64_t gpu);

// What the libraries' own files share.

/// "the matmul with its bias and ReLU".
std::string coverage(const VendorProblem& problem);
/// Seeded values for an operand, and for the weight, whose products sum to about 1.
graph::Array vendor_operand(const VendorProblem& problem, const std::vector<int64_t>& shape);
graph::Array vendor_weight(const VendorProblem& problem);
/// The length of the bias.
int64_t output_channels(const VendorProblem& problem);

/// Each throws `ErrorKind::unsupported` with the reason if it has no time to give.
Baseline time_onednn(const TimeBaseline& request, int64_t threads);
Baseline time_cublaslt(const TimeBaseline& request, runtime::Device& device, int64_t gpu);
Baseline time_cudnn(const TimeBaseline& request, runtime::Device& device, int64_t gpu);

}  // namespace weft::worker
