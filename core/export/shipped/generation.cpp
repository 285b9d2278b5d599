// The C interface of a language model.

#include <algorithm>
#include <string>
#include <vector>

#include "export/shipped/handles.h"
#include "runtime/generator.h"

namespace weft::shipped {

struct Batch {
  Batch(const ModelHandle& model, int64_t cache_limit) : generator(model.loaded, cache_limit) {}

  runtime::Generator generator;
  std::vector<runtime::NextToken> results;
  std::atomic<bool> running = false;
};

namespace {

static_assert(WEFT_FAILED == static_cast<int>(runtime::Ending::failed));

weft_status with_batch(Batch* batch, const auto& action) {
  if (batch == nullptr) return report(runtime::Status::invalid_argument, "the batch is null");
  return exclusively(batch->running, "another thread is using this batch; give each thread its own", action);
}

runtime::Sampling sampling_of(const weft_sampling* given) {
  if (given == nullptr) return shipped_plan().generation.sampling;
  require(given->size >= sizeof(weft_sampling) && given->size <= 4096,
          "the sampling did not start from WEFT_SAMPLING_INIT");
  const auto* bytes = reinterpret_cast<const char*>(given);
  require(std::all_of(bytes + sizeof(weft_sampling), bytes + given->size, [](char byte) { return byte == 0; }),
          "the sampling sets a field that is newer than this library");
  require(given->stop_count == 0 || given->stop_tokens != nullptr, "the list of stop tokens is null");
  return {given->temperature,
          given->top_k,
          given->top_p,
          given->repetition_penalty,
          given->seed,
          given->max_new_tokens,
          {given->stop_tokens, given->stop_tokens + given->stop_count}};
}

/// The plan's limits as C sees them.
struct DecoderDescription {
  explicit DecoderDescription(const runtime::Generation& generation)
      : sampling{.size = sizeof(weft_sampling),
                 .temperature = generation.sampling.temperature,
                 .top_k = generation.sampling.top_k,
                 .top_p = generation.sampling.top_p,
                 .repetition_penalty = generation.sampling.repetition_penalty,
                 .seed = 0,
                 .max_new_tokens = 0,
                 .stop_tokens = generation.sampling.stop_tokens.data(),
                 .stop_count = generation.sampling.stop_tokens.size()},
        decoder{.context = generation.context,
                .sequences = generation.sequences,
                .vocabulary = generation.vocabulary,
                .sampling = &sampling,
                .source_type = static_cast<weft_type>(generation.source_type),
                .source_rank = static_cast<int32_t>(generation.source_shape.size()),
                .source_shape = generation.source_shape.data(),
                .start_tokens = generation.start_tokens.data(),
                .start_count = generation.start_tokens.size()} {}

  weft_sampling sampling;
  weft_decoder decoder;
};

}  // namespace

const weft_decoder* decoder() {
  const weft_decoder* found = nullptr;
  guarded([&] {
    static const DecoderDescription description(shipped_plan().generation);
    if (description.decoder.context > 0) found = &description.decoder;
  });
  return found;
}

weft_status batch_create(const ModelHandle* model, int64_t max_cache_bytes, Batch** batch) {
  return guarded([&] {
    require(batch != nullptr, "the pointer that receives the batch is null");
    *batch = nullptr;
    require(model != nullptr, "the model is null");
    *batch = new Batch(*model, max_cache_bytes);
  });
}

void batch_destroy(Batch* batch) { delete batch; }

weft_status batch_cache_bytes(Batch* batch, int64_t* bytes) {
  return with_batch(batch, [&] {
    require(bytes != nullptr, "the pointer that receives the bytes is null");
    *bytes = batch->generator.cache_bytes();
  });
}

weft_status sequence_open(Batch* batch, const weft_sampling* sampling, int32_t* sequence) {
  return with_batch(batch, [&] {
    require(sequence != nullptr, "the pointer that receives the sequence is null");
    *sequence = -1;
    *sequence = batch->generator.open(sampling_of(sampling));
  });
}

weft_status sequence_close(Batch* batch, int32_t sequence) {
  return with_batch(batch, [&] { batch->generator.close(sequence); });
}

weft_status sequence_encode(Batch* batch, int32_t sequence, const void* source, size_t count) {
  return with_batch(batch, [&] {
    require(source != nullptr, "the source is null");
    batch->generator.encode(sequence, source, static_cast<int64_t>(std::min<size_t>(count, INT64_MAX)));
  });
}

weft_status sequence_append(Batch* batch, int32_t sequence, const int32_t* tokens, size_t count) {
  return with_batch(batch, [&] {
    require(count == 0 || tokens != nullptr, "the list of tokens is null");
    batch->generator.append(sequence, {tokens, count});
  });
}

weft_status sequence_rewind(Batch* batch, int32_t sequence, int64_t length) {
  return with_batch(batch, [&] { batch->generator.rewind(sequence, length); });
}

weft_status sequence_tokens(Batch* batch, int32_t sequence, const int32_t** tokens, size_t* count) {
  return with_batch(batch, [&] {
    const std::vector<int32_t>& held = batch->generator.tokens(sequence);
    if (tokens != nullptr) *tokens = held.data();
    if (count != nullptr) *count = held.size();
  });
}

weft_status sequence_prefill(Batch* batch, int32_t sequence, int64_t most, float* logits, int64_t* count) {
  return with_batch(batch, [&] {
    const int64_t done = batch->generator.prefill(sequence, most, logits);
    if (count != nullptr) *count = done;
  });
}

weft_status step(Batch* batch, const int32_t* sequences, size_t count, weft_token* tokens, float* logits) {
  if (count > 0 && (sequences == nullptr || tokens == nullptr)) {
    return report(runtime::Status::invalid_argument, "the list of sequences or of tokens is null");
  }
  for (size_t i = 0; i < count; ++i) tokens[i] = {sequences[i], -1, WEFT_FAILED};
  return with_batch(batch, [&] {
    batch->results.resize(count);
    const auto hand_over = [&] {
      for (size_t i = 0; i < count; ++i) {
        tokens[i] = {sequences[i], batch->results[i].token, static_cast<weft_ending>(batch->results[i].ending)};
      }
    };
    try {
      batch->generator.step({sequences, count}, batch->results, logits);
    } catch (const runtime::Error&) {
      hand_over();
      throw;
    }
    hand_over();
  });
}

weft_status generate(Batch* batch, const int32_t* sequences, size_t count, weft_receiver receiver, void* user) {
  return guarded([&] {
    require(receiver != nullptr && (count == 0 || sequences != nullptr),
            "the receiver or the list of sequences is null");
    std::vector<int32_t> going(sequences, sequences + count);
    std::vector<weft_token> tokens;
    weft_status failure = WEFT_OK;
    std::string cause;
    while (!going.empty()) {
      tokens.resize(going.size());
      const weft_status status = step(batch, going.data(), going.size(), tokens.data(), nullptr);
      if (status != WEFT_OK && failure == WEFT_OK) {
        failure = status;
        cause = last_error();
      }
      going.clear();
      for (const weft_token& token : tokens) {
        if (token.ending == WEFT_FAILED) continue;
        if (receiver(user, &token) == 0 && token.ending == WEFT_GOING) going.push_back(token.sequence);
      }
    }
    if (failure != WEFT_OK) throw runtime::Error(static_cast<runtime::Status>(failure), cause);
  });
}

}  // namespace weft::shipped
