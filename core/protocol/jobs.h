#pragma once

#include <variant>

#include "codegen/codegen.h"
#include "export/library.h"
#include "protocol/results.h"
#include "support/error.h"

// The protocol's messages. A job holds all that it needs, so any worker can take it, at any time, and again.
// worker.proto gives their form on the wire, and says how to add a member.

namespace weft::protocol {

inline constexpr size_t longest_message = (size_t{1} << 31) - 1;  // Protobuf's limit.

/// A plan with its kernels.
struct Module {
  std::string plan;  ///< Serialised.
  std::vector<codegen::Source> sources;
  /// What the worker gives its executor in place of the sources: each kernel's image, or one shared library.
  std::vector<std::string> binaries;
};

/// Some bytes of weights. Small pieces travel with each job, and others once, into the worker's store.
struct Piece {
  int64_t offset = 0;
  std::string digest;
  std::string bytes;  ///< If there is no digest.
};

enum class Distribution : uint8_t {
  centred,
  positive,
  constant,  ///< Integers that all equal the scale.
  counting,  ///< The integers 0, 1, 2 and so on.
};

/// Seeded values that the front end and the worker can each make (data.h).
struct Fill {
  DType type = DType::f32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  uint64_t seed = 0;
  Distribution distribution = Distribution::centred;
  double scale = 1;  ///< Centred floats have this deviation, and positive ones this mean. Integers run from 0 to it.
};

/// The reference evaluator's values at some places in an output's memory.
struct Samples {
  std::vector<int64_t> offsets;
  std::vector<double> values;
};

struct Tolerance {
  double error = 0;   ///< For the relative error of a whole output; single elements get some multiple.
  double strays = 0;  ///< The share of elements that may differ at will, where rounding can flip a discontinuity.
};

/// A workload's data, and what its output must be.
struct Problem {
  std::string key;  ///< Equal for equal problems.
  std::vector<Fill> inputs;
  std::vector<Samples> outputs;
  Tolerance tolerance;
  Module reference;  ///< The rule-based kernel.
};

/// How long to time something.
struct Effort {
  int64_t samples = 0;  ///< With none, it is only checked.
  double sample_microseconds = 0;
  double hopeless = 0;  ///< Unless 0: what is slower than this many microseconds gets one sample.
  double patience = 0;  ///< Seconds, beyond a multiple of the reference's time, after which a run has hung.
};

/// An anchor as vendor libraries see it. A matmul is [batch, M, K] by [batch, K, N].
struct VendorProblem {
  bool convolution = false;
  DType type = DType::f32;
  std::vector<int64_t> input;   ///< [batch, M, K], or [N, C, spatial...].
  std::vector<int64_t> weight;  ///< [batch or 1, K, N], or [O, C / groups, filter...].
  std::vector<int64_t> output;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads_before;
  std::vector<int64_t> pads_after;
  int64_t groups = 1;
  bool constant_weight = false;  ///< Then the library may lay it out as it likes beforehand.
  bool bias = false;
  bool relu = false;
  bool tf32 = false;  ///< Weft's kernel may round float32 operands, so the library may too.
};

enum class Role : uint8_t { supervisor, executor, compiler };

/// The first message. It has no reply.
struct Setup {
  Role role = Role::supervisor;
  bool local = false;  ///< The two ends share a machine, so paths mean the same to both.
  std::string cache;
  std::string scratch;
  int64_t gpu = 0;
};

/// Stops an earlier job, whose reply then does not matter. It has no reply.
struct Cancel {
  uint64_t job = 0;
};

struct Describe {
  std::string target;  ///< As `Options::target`.
  int64_t threads = 0;
};

/// Machine code as text.
enum class Listing : uint8_t {
  none,
  assembly,  ///< On a GPU, SASS.
  ptx,
};

struct Compile {
  Module module;
  bool want_binaries = false;
  Listing listing = Listing::none;  ///< Any other takes the place of each binary.
};

struct Measure {
  Problem problem;
  Module candidate;    ///< A chain; with no plan, only the reference is run and checked.
  int64_t length = 1;  ///< Of that chain.
  Effort effort;
};

struct FindPieces {
  std::vector<std::string> digests;
};

struct StorePiece {
  std::string bytes;
};

/// A language model's plan takes the inputs of `exporting::run_trial`, or for a benchmark those of `time_steps`.
struct Run {
  Module module;
  std::vector<Piece> weights;
  std::vector<graph::Array> inputs;
  bool benchmark = false;
  bool stamped = false;  ///< The kernels are `codegen::with_stamps`, and the benchmark gives only the timeline.
  std::string hold;  ///< Unless empty: the model stays loaded with its inputs, under this name, and gives no outputs.
  /// Unless empty: for each input of the model, its place in `inputs`. Those that share their values travel once.
  std::vector<int64_t> places;
};

struct Link {
  Module module;
  exporting::LibrarySource source;
};

struct RunLibrary {
  std::string name;
  std::string library;
  std::vector<Piece> weights;  ///< The whole file, in order.
  std::string weights_path;    ///< In their place, for a local worker.
  std::vector<graph::Array> inputs;
};

struct TimeBaseline {
  VendorProblem problem;
  int64_t length = 1;
  int64_t weight_copies = 1;
  Effort effort;
};

/// One turn of a held model. Its `Benchmark` has only the median. A model that is gone gives `missing_weights`.
struct TimeHeld {
  std::string name;
  double seconds = 0;
};

struct Release {
  std::string name;
};

struct Job {
  Target target;
  std::variant<Setup, Cancel, Describe, Compile, Measure, FindPieces, StorePiece, Run, Link, RunLibrary, TimeBaseline,
               TimeHeld, Release>
      request;
  uint64_t id = 0;  ///< The connection sets it.
};

/// The host of an `ssh` worker has no Weft, or another version of it. `client::install` mends that.
class NotInstalled : public Error {
 public:
  explicit NotInstalled(const std::string& message) : Error(ErrorKind::failed, message) {}
};

enum class Status : uint8_t {
  done,
  failed,
  lost,           ///< The worker ended or fell silent. Another may take the job.
  not_installed,  ///< Likewise, for the reason of `NotInstalled`.
  bad_reference,  ///< The problem's rule-based kernel failed, or disagrees with the samples.
  missing_weights,
};

/// The members that do not answer the job stay empty.
struct Reply {
  uint64_t id = 0;
  Status status = Status::done;
  ErrorKind error = ErrorKind::failed;
  std::string message;  ///< Why it is not done, or else a warning.

  Device device;
  std::vector<Resources> resources;
  Measurement measurement;
  std::vector<std::string> missing;
  std::vector<graph::Array> outputs;
  Benchmark benchmark;
  std::vector<std::string> binaries;  ///< Compiled kernels, or one library.
  std::string absence;                ///< Why a library was not run.
  Baseline baseline;
};

inline Reply failure(Status status, std::string message, ErrorKind kind = ErrorKind::failed) {
  return {.status = status, .error = kind, .message = std::move(message)};
}

/// The exception that is being handled, as a reply.
Reply current_failure();
/// Throws unless the job was done.
void expect_done(const Reply& reply);

std::string encode(const Job& job);
std::string encode(const Reply& reply);
/// These throw `ErrorKind::failed` for bytes that are no such message.
Job decode_job(std::string_view bytes);
Reply decode_reply(std::string_view bytes);

}  // namespace weft::protocol
