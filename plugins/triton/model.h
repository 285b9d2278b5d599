#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "common/library.h"
#include "triton/request.h"

namespace weft::triton {

/// One version of a model in the repository.
class Model {
 public:
  explicit Model(TRITONBACKEND_Model* model);

  /// The kernels and the weights, which all instances on a device share.
  std::shared_ptr<shipped::ModelHandle> load(int device);

  const plugin::Library& library() const { return *library_; }
  /// Whether the first extent of each port counts rows, so that requests can be joined.
  bool batched() const { return batched_; }
  /// For the key-value caches of each instance of a language model. 0 sets no limit.
  int64_t max_cache_bytes() const { return max_cache_bytes_; }

 private:
  std::unique_ptr<plugin::Library> library_;
  bool batched_ = false;
  int threads_ = 0;
  int64_t max_cache_bytes_ = 0;
  std::mutex mutex_;
  std::map<int, std::weak_ptr<shipped::ModelHandle>> loaded_;
};

using Requests = std::vector<std::unique_ptr<Request>>;

/// What serves a model's requests on one device. The server calls it from one thread at a time.
class Instance {
 public:
  virtual ~Instance() = default;
  /// Answers each request, now or later, with its outputs or its own error.
  virtual void execute(Requests requests) = 0;
};

/// Runs requests that have the same shapes, but for their rows, as one batch.
std::unique_ptr<Instance> make_batcher(Model& model, TRITONBACKEND_ModelInstance* instance, int device);
/// Sends a language model's tokens as they come, from a thread of its own.
std::unique_ptr<Instance> make_streamer(Model& model, TRITONBACKEND_ModelInstance* instance, int device);

}  // namespace weft::triton
