#pragma once

#include <string>
#include <vector>

#include "target/target.h"

// What a worker finds out.

namespace weft::protocol {

/// The device that a worker serves.
struct Device {
  Target target;
  std::string host;       ///< The machine's own name.
  std::string toolchain;  ///< What decides a kernel's code there: "Weft 0.1.0, NVRTC 13.0".
  std::string absence;    ///< Why kernels cannot run there, if they cannot. They may still compile and link.
  int64_t compilers = 1;  ///< How many kernels it compiles at once.
};

/// What a GPU kernel takes of a multiprocessor. On the CPU, only `shared_bytes` is known.
struct Resources {
  int64_t registers = 0;  ///< Of one thread.
  int64_t shared_bytes = 0;
  int64_t spill_bytes = 0;  ///< Of one thread's stack: spilled registers, and arrays that did not fit in any.
  int64_t blocks = 0;       ///< That fit on a multiprocessor together.
  double occupancy = 0;     ///< The share of its warps that they fill.
};

/// Caches hold these numbers, so new ones go at the end.
enum class Outcome : uint8_t {
  passed,    ///< It ran, and its output was right.
  rejected,  ///< It does not fit the problem or the device.
  compile_error,
  wrong,
  crashed,
  timed_out,
  out_of_memory,
};

/// "passed", "compile error".
std::string to_string(Outcome outcome);

/// What became of one candidate.
struct Measurement {
  Outcome outcome = Outcome::rejected;
  std::string reason;       ///< Unless it passed.
  double microseconds = 0;  ///< The median of its samples; 0 if it was not timed.
  double spread = 0;        ///< Their interquartile range.
  double error = 0;         ///< ‖output − reference‖ / ‖reference‖, of its worst output.
  Resources resources;      ///< Of its most demanding kernel.
};

/// When a launch ran, in microseconds since its run began.
struct Span {
  int64_t group = 0;  ///< The fusion group that it computes.
  double start = 0;
  double end = 0;
};

/// A whole model's times, in microseconds, with its inputs and outputs on the device.
struct Benchmark {
  double median = 0;
  double p99 = 0;
  int64_t runs = 0;
  std::vector<Span> timeline;  ///< Of one typical run.
};

/// A vendor library's time for a workload.
struct Baseline {
  std::string library;      ///< "oneDNN 2.6.3".
  std::string covers;       ///< "the matmul with its bias".
  std::string absence;      ///< Why there is no time, if there is none.
  double microseconds = 0;  ///< As in `Measurement`.
  double spread = 0;
};

}  // namespace weft::protocol
