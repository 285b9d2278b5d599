// A language model's requests share its steps. Each joins at the next step, and leaves with its last token.

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <list>
#include <thread>

#include "support/error.h"
#include "triton/model.h"

namespace weft::triton {
namespace {

using Clock = std::chrono::steady_clock;

/// The tokens of prompts that are computed between two steps, which bounds how long running streams wait.
constexpr int64_t prompt_tokens_per_step = 256;

/// Server 2.51 frees a gRPC stream's state twice if the last response comes while it still handles the cancellation.
constexpr std::chrono::milliseconds pause_after_cancellation(500);

template <class T>
std::vector<T> values_of(const Input& input) {
  std::vector<T> values(input.bytes / sizeof(T));
  input.copy_to(values.data());
  return values;
}

/// Leaves the value alone if the request has no such input.
template <class T, class Field>
void read_option(const Request& request, const char* name, weft_type type, Field& value) {
  const std::optional<Input> input = request.find(name, type);
  if (!input) return;
  if (input->bytes != sizeof(T)) fail(ErrorKind::invalid, "input '{}' must be one number", name);
  value = values_of<T>(*input)[0];
}

struct TokenStream {
  std::unique_ptr<Request> request;
  int32_t sequence = -1;
  bool prefilled = false;
  Clock::time_point cancelled_at;
};

class Streamer : public Instance {
 public:
  Streamer(Model& model, TRITONBACKEND_ModelInstance* instance, int device)
      : library_(model.library()), decoder_(*library_.decoder()), instance_(instance), model_(model.load(device)) {
    WEFT_LIBRARY_FUNCTION(library_, batch_create);
    WEFT_LIBRARY_FUNCTION(library_, batch_destroy);
    shipped::Batch* batch = nullptr;
    library_.check(batch_create(model_.get(), model.max_cache_bytes(), &batch));
    batch_.reset(batch, batch_destroy);
    thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }

  /// Returns when there is room for another, so that the rest wait in the server's queue, for any instance.
  void execute(Requests requests) override {
    std::unique_lock lock(mutex_);
    for (std::unique_ptr<Request>& request : requests) {
      arrived_.push_back({std::move(request)});
      ++taken_;
      changed_.notify_all();
      changed_.wait(lock, [&] { return taken_ < decoder_.sequences; });
    }
  }

 private:
  void serve(const std::stop_token& stop) {
    while (true) {
      {
        std::unique_lock lock(mutex_);
        taken_ = std::ssize(streams_) + std::ssize(arrived_);
        changed_.notify_all();
        const auto has_work = [&] { return taken_ > 0; };
        if (!cancelled_.empty()) {
          changed_.wait_until(lock, cancelled_.front().cancelled_at + pause_after_cancellation, has_work);
        } else if (!changed_.wait(lock, stop, has_work)) {
          return;
        }
        streams_.splice(streams_.end(), arrived_);
      }
      answer_cancelled();
      int64_t allowance = prompt_tokens_per_step;
      std::vector<TokenStream*> ready;
      for (TokenStream& stream : streams_) {
        attempt(stream, [&] {
          if (stream.request->cancelled()) return set_aside(stream);
          if (stream.sequence < 0) open(stream);
          if (!stream.prefilled) prefill(stream, allowance);
          if (stream.prefilled) ready.push_back(&stream);
        });
      }
      if (!ready.empty()) advance(ready);
      std::erase_if(streams_, [](const TokenStream& stream) { return !stream.request; });
    }
  }

  void set_aside(TokenStream& stream) {
    cancelled_.push_back({.request = std::move(stream.request), .cancelled_at = Clock::now()});
    if (stream.sequence >= 0) library_.sequence_close(batch_.get(), stream.sequence);
  }

  void answer_cancelled() {
    while (!cancelled_.empty() && cancelled_.front().cancelled_at + pause_after_cancellation <= Clock::now()) {
      attempt(cancelled_.front(), [] { fail(ErrorKind::cancelled, "the client cancelled the request"); });
      cancelled_.pop_front();
    }
  }

  /// A failure ends only this stream.
  void attempt(TokenStream& stream, const auto& action) {
    try {
      action();
    } catch (const std::exception&) {
      stream.request->fail();
      close(stream);
    }
  }

  void close(TokenStream& stream) {
    if (stream.sequence >= 0) library_.sequence_close(batch_.get(), stream.sequence);
    stream.request->compute_end = now();
    stream.request.reset();
  }

  std::vector<int32_t> prompt_of(const Request& request) const {
    const std::optional<Input> given = request.find("input_ids", WEFT_INT32);
    std::vector<int32_t> prompt =
        given ? values_of<int32_t>(*given)
              : std::vector(decoder_.start_tokens, decoder_.start_tokens + decoder_.start_count);
    if (prompt.empty()) fail(ErrorKind::invalid, "input 'input_ids' has no tokens to continue");
    return prompt;
  }

  void open(TokenStream& stream) {
    Request& request = *stream.request;
    request.compute_start = now();
    const std::vector<int32_t> prompt = prompt_of(request);
    weft_sampling sampling = *decoder_.sampling;
    read_option<int32_t>(request, "max_new_tokens", WEFT_INT32, sampling.max_new_tokens);
    read_option<float>(request, "temperature", WEFT_FLOAT32, sampling.temperature);
    read_option<int32_t>(request, "top_k", WEFT_INT32, sampling.top_k);
    read_option<float>(request, "top_p", WEFT_FLOAT32, sampling.top_p);
    read_option<float>(request, "repetition_penalty", WEFT_FLOAT32, sampling.repetition_penalty);
    read_option<uint64_t>(request, "seed", WEFT_UINT64, sampling.seed);
    std::vector<int32_t> stops;
    if (const std::optional<Input> given = request.find("stop_tokens", WEFT_INT32)) {
      stops = values_of<int32_t>(*given);
      sampling.stop_tokens = stops.data();
      sampling.stop_count = stops.size();
    }
    // A stream that fills the context ends as one that reached its limit does, and not with an error.
    const int64_t room = std::max<int64_t>(decoder_.context - std::ssize(prompt), 0) + 1;
    if (sampling.max_new_tokens == 0 || sampling.max_new_tokens > room) sampling.max_new_tokens = room;

    library_.check(library_.sequence_open(batch_.get(), &sampling, &stream.sequence));
    if (decoder_.source_rank > 0) {
      const Input source = request.input("source", decoder_.source_type);
      library_.check(library_.sequence_encode(batch_.get(), stream.sequence, values_of<std::byte>(source).data(),
                                              plugin::element_count(source.shape)));
    }
    library_.check(library_.sequence_append(batch_.get(), stream.sequence, prompt.data(), prompt.size()));
  }

  void prefill(TokenStream& stream, int64_t& allowance) {
    int64_t done = 0;
    library_.check(library_.sequence_prefill(batch_.get(), stream.sequence, allowance, nullptr, &done));
    stream.prefilled = done < allowance;
    allowance -= done;
  }

  /// Sends each its next token. The library names only a step's first fault, so those that failed go again, alone.
  void advance(std::span<TokenStream* const> ready) {
    std::vector<int32_t> sequences;
    for (const TokenStream* stream : ready) sequences.push_back(stream->sequence);
    std::vector<weft_token> tokens(ready.size());
    const uint64_t start = now();
    library_.step(batch_.get(), sequences.data(), sequences.size(), tokens.data(), nullptr);
    report_batch(instance_, std::ssize(ready), start, now());
    for (size_t i = 0; i < ready.size(); ++i) {
      attempt(*ready[i], [&] {
        if (tokens[i].ending == WEFT_FAILED)
          library_.check(library_.step(batch_.get(), &sequences[i], 1, &tokens[i], nullptr));
        const std::array<Output, 2> outputs = {
            {{"token", WEFT_INT32, {}, &tokens[i].token}, {"ending", WEFT_INT32, {}, &tokens[i].ending}}};
        if (tokens[i].ending == WEFT_GOING) return ready[i]->request->send(outputs);
        ready[i]->request->finish(outputs);
        close(*ready[i]);
      });
    }
  }

  const plugin::Library& library_;
  const weft_decoder& decoder_;
  TRITONBACKEND_ModelInstance* instance_;
  std::shared_ptr<shipped::ModelHandle> model_;
  std::shared_ptr<shipped::Batch> batch_;
  std::list<TokenStream> streams_;  ///< The oldest first. Only `thread_` uses these, the next and the batch.
  std::list<TokenStream> cancelled_;

  std::mutex mutex_;  ///< Of the next two.
  std::list<TokenStream> arrived_;
  int64_t taken_ = 0;  ///< Requests that have arrived and not ended.
  std::condition_variable_any changed_;
  std::jthread thread_;  ///< Asked to stop, it first finishes its streams.
};

}  // namespace

std::unique_ptr<Instance> make_streamer(Model& model, TRITONBACKEND_ModelInstance* instance, int device) {
  return std::make_unique<Streamer>(model, instance, device);
}

}  // namespace weft::triton
