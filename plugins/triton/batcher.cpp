// Requests are never padded, since only a model's author knows what padding would leave its answers alone.

#include <algorithm>

#include "common/gpu.h"
#include "support/error.h"
#include "triton/model.h"

namespace weft::triton {
namespace {

/// A tensor of a whole batch, in host memory that grows to the largest so far.
class Staging {
 public:
  explicit Staging(std::optional<int> gpu) : gpu_(gpu) {}

  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_ || !memory_) {
      const size_t size = std::max<size_t>(bytes + bytes / 2, 64);
      memory_ = gpu_ ? plugin::Gpu::numbered(*gpu_).allocate_pinned(size)
                     : runtime::Allocation(new std::byte[size], std::default_delete<std::byte[]>());
      capacity_ = size;
    }
    return data();
  }
  std::byte* data() const { return memory_.get(); }

  std::vector<int64_t> shape;

 private:
  std::optional<int> gpu_;
  runtime::Allocation memory_;
  size_t capacity_ = 0;
};

struct Member {
  std::unique_ptr<Request> request;
  std::vector<Input> inputs;  ///< In the order of the ports.
  int64_t rows = 1;
};

class Batcher : public Instance {
 public:
  Batcher(Model& model, TRITONBACKEND_ModelInstance* instance, int device)
      : library_(model.library()),
        batched_(model.batched()),
        instance_(instance),
        model_(model.load(device)),
        runner_(library_, *model_) {
    const Staging empty(library_.on_gpu() ? std::optional(device) : std::nullopt);
    inputs_.resize(library_.inputs.size(), empty);
    outputs_.resize(library_.outputs.size(), empty);
    for (size_t i = 0; i < outputs_.size(); ++i) joins_ = joins_ && library_.output_is_found(i) == 0;
  }

  void execute(Requests requests) override {
    std::vector<std::vector<Member>> batches;
    for (std::unique_ptr<Request>& request : requests) {
      Member member{std::move(request)};
      try {
        read_inputs(member);
      } catch (const std::exception&) {
        member.request->fail();
        continue;
      }
      const auto batch = std::ranges::find_if(batches, [&](const auto& each) { return can_join(each[0], member); });
      (batch == batches.end() ? batches.emplace_back() : *batch).push_back(std::move(member));
    }
    for (std::vector<Member>& batch : batches) serve(batch);
  }

 private:
  void read_inputs(Member& member) const {
    for (const weft_port* port : library_.inputs) {
      Input& input = member.inputs.emplace_back(member.request->input(port->name, port->type));
      if (port->rank == 0 && plugin::element_count(input.shape) == 1) input.shape = {};  // Triton has no scalars.
      if (!batched_) continue;
      if (input.shape.empty() || input.shape[0] != member.inputs[0].shape[0]) {
        fail(ErrorKind::invalid, "input '{}' does not start with the request's number of rows", port->name);
      }
      member.rows = input.shape[0];
    }
  }

  bool can_join(const Member& first, const Member& second) const {
    return joins_ && std::ranges::equal(first.inputs, second.inputs, [](const Input& left, const Input& right) {
             return std::ranges::equal(left.shape.subspan(1), right.shape.subspan(1));
           });
  }

  /// If a batch fails, each of its requests runs alone, so that only the one at fault gets the error.
  void serve(std::span<Member> batch) {
    const uint64_t start = now();
    try {
      run(batch);
    } catch (const std::exception&) {
      if (batch.size() == 1) return batch[0].request->fail();
      for (size_t i = 0; i < batch.size(); ++i) serve(batch.subspan(i, 1));
      return;
    }
    const uint64_t end = now();
    int64_t rows = 0;
    for (Member& member : batch) {
      member.request->compute_start = start;
      member.request->compute_end = end;
      answer(member, rows, batch.size() > 1);
      rows += member.rows;
      member.request.reset();
    }
    report_batch(instance_, rows, start, end);
  }

  void run(std::span<const Member> batch) {
    int64_t rows = 0;
    for (const Member& member : batch) rows += member.rows;
    std::vector<weft_tensor> tensors;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      std::vector<int64_t>& shape = inputs_[i].shape;
      shape.assign(batch[0].inputs[i].shape.begin(), batch[0].inputs[i].shape.end());
      if (batched_) shape[0] = rows;
      std::byte* next = inputs_[i].reserve(plugin::element_count(shape) * library_.inputs[i]->element_size);
      tensors.push_back({next, shape.data(), static_cast<int32_t>(shape.size()), library_.inputs[i]->type, WEFT_HOST});
      for (const Member& member : batch) {
        member.inputs[i].copy_to(next);
        next += member.inputs[i].bytes;
      }
    }
    runner_.run(tensors, [&](size_t i, std::span<const int64_t> shape) {
      ensure(batch.size() == 1 || (!shape.empty() && shape[0] == rows), "an output does not have the batch's rows");
      outputs_[i].shape.assign(shape.begin(), shape.end());
      return plugin::Room{outputs_[i].reserve(plugin::element_count(shape) * library_.outputs[i]->element_size)};
    });
  }

  void answer(const Member& member, int64_t first_row, bool joined) {
    std::vector<Output> outputs;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const weft_port& port = *library_.outputs[i];
      std::vector<int64_t>& shape = outputs_[i].shape;
      const std::byte* data = outputs_[i].data();
      if (joined) {
        shape[0] = member.rows;
        data += first_row * plugin::element_count(std::span(shape).subspan(1)) * port.element_size;
      }
      outputs.push_back({port.name, port.type, shape, data});
    }
    try {
      member.request->finish(outputs);
    } catch (const std::exception&) {
      member.request->fail();
    }
  }

  const plugin::Library& library_;
  const bool batched_;
  bool joins_ = batched_;  ///< Not where an output's shape follows from the data of all rows.
  TRITONBACKEND_ModelInstance* instance_;
  std::shared_ptr<shipped::ModelHandle> model_;
  plugin::Runner runner_;
  std::vector<Staging> inputs_;
  std::vector<Staging> outputs_;
};

}  // namespace

std::unique_ptr<Instance> make_batcher(Model& model, TRITONBACKEND_ModelInstance* instance, int device) {
  return std::make_unique<Batcher>(model, instance, device);
}

}  // namespace weft::triton
