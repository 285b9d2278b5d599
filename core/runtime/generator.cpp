#include "runtime/generator.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "runtime/entries.h"

namespace weft::runtime {
namespace {

using Rows = std::vector<int32_t>;

struct TokenSequence {
  Sampling sampling;
  std::vector<int32_t> tokens;
  int64_t cached = 0;  ///< Always fewer than the tokens, unless there are none, or `next` is known.
  int64_t generated = 0;
  int64_t source_length = 0;
  bool past_switch = false;     ///< Of its cached keys: on which side of `Generation::rotary_switch` they were made.
  std::optional<int32_t> next;  ///< Computed ahead, and not yet asked for.

  int64_t length() const { return std::ssize(tokens); }
  bool is_greedy() const { return sampling.temperature == 0 || sampling.top_k == 1; }
};

[[noreturn]] void refuse(const std::string& complaint) { throw Error(Status::invalid_argument, complaint); }

void check_sampling(const Sampling& sampling) {
  if (sampling.temperature != 0 && !(sampling.temperature >= 1e-6F && sampling.temperature <= 1e6F)) {
    refuse("the temperature is neither 0 nor from 1e-6 to 1e6");
  }
  if (sampling.top_k < 0) refuse("top_k is negative");
  if (!(sampling.top_p > 0 && sampling.top_p <= 1)) refuse("top_p is not above 0 and at most 1");
  if (!(sampling.repetition_penalty > 0) || std::isinf(sampling.repetition_penalty)) {
    refuse("the repetition penalty is not a positive number");
  }
  if (sampling.max_new_tokens < 0) refuse("max_new_tokens is negative");
}

void check_ids(std::span<const int32_t> tokens, int64_t vocabulary) {
  for (const int32_t token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    refuse("the token " + std::to_string(token) + " is outside the vocabulary, 0.." + std::to_string(vocabulary - 1));
  }
}

}  // namespace

/// On a GPU it keeps one step ahead of its caller: while the host hands out a step's tokens, the next is in flight.
/// Draws depend only on a sequence's seed and position, so a step that nobody asks for changes nothing.
class Generator::Batch {
 public:
  Batch(const std::shared_ptr<const Executable>& model, int64_t cache_limit)
      : limits_(model->plan().generation),
        runs_ahead_(!model->device().uses_host_memory()),
        chosen_(model->device().allocate_pinned(2 * limits_.sequences * sizeof(int32_t))),
        entries_(model, {"tokens", "lengths", "slots", "source_lengths", "past_switch", "settings", "seeds"},
                 cache_limit),
        sequences_(limits_.sequences) {}

  TokenSequence& at(int32_t id) {
    if (id < 0 || id >= limits_.sequences || !sequences_[id]) refuse("no sequence " + std::to_string(id) + " is open");
    return sequences_[id].value();
  }
  int64_t cache_bytes() const { return entries_.cache().bytes(); }

  int32_t open(const Sampling& sampling) {
    check_sampling(sampling);
    check_ids(sampling.stop_tokens, limits_.vocabulary);
    const auto free = std::ranges::find(sequences_, false, &std::optional<TokenSequence>::has_value);
    if (free == sequences_.end()) {
      throw Error(Status::over_limit, "all " + std::to_string(limits_.sequences) +
                                          " sequences are open; close one, or export with more --sequences");
    }
    free->emplace(TokenSequence{sampling});
    return static_cast<int32_t>(free - sequences_.begin());
  }

  void close(int32_t id) {
    at(id);
    land();
    sequences_[id].reset();
    entries_.cache().clear(id);
  }

  void encode(int32_t id, const void* source, int64_t count) {
    TokenSequence& sequence = at(id);
    if (limits_.source_shape.empty()) refuse("the model has no encoder");
    int64_t most = 1;
    for (const int64_t extent : limits_.source_shape) most *= extent;
    const bool of_ids = limits_.source_tokens == 0;
    if (count > most || count < (of_ids ? 1 : most)) {
      throw Error(of_ids && count > most ? Status::over_limit : Status::wrong_shape,
                  "the source has " + std::to_string(count) + " elements, and the encoder takes " +
                      (of_ids ? "1 to " : "") + std::to_string(most));
    }
    if (of_ids) check_ids({static_cast<const int32_t*>(source), static_cast<size_t>(count)}, limits_.source_vocabulary);
    const int64_t length = of_ids ? count : limits_.source_tokens;
    land();
    entries_.cache().grow(id, length, true);
    sequence = {.sampling = sequence.sampling, .source_length = length};
    write_row(0, id, 0);
    entries_.queue().copy(entries_.on_device("source"), source, count * size_of(limits_.source_type));
    run_and_wait({{"encode", length}});
  }

  void append(int32_t id, std::span<const int32_t> tokens) {
    TokenSequence& sequence = at(id);
    check_ids(tokens, limits_.vocabulary);
    if (sequence.length() + std::ssize(tokens) > limits_.context) {
      throw Error(Status::over_limit, "sequence " + std::to_string(id) + " would have " +
                                          std::to_string(sequence.length() + std::ssize(tokens)) +
                                          " tokens, and the context is " + std::to_string(limits_.context));
    }
    land();
    sequence.tokens.insert(sequence.tokens.end(), tokens.begin(), tokens.end());
    rewind(id, sequence.length());
  }

  void rewind(int32_t id, int64_t length) {
    TokenSequence& sequence = at(id);
    if (length < 0 || length > sequence.length()) {
      refuse("sequence " + std::to_string(id) + " has " + std::to_string(sequence.length()) +
             " tokens, and cannot be rewound to " + std::to_string(length));
    }
    land();
    sequence.tokens.resize(length);
    sequence.cached = std::min(sequence.cached, std::max<int64_t>(length - 1, 0));
    sequence.generated = 0;
    sequence.next.reset();
  }

  int64_t prefill(int32_t id, int64_t most, float* logits) {
    TokenSequence& sequence = at(id);
    if (most < 0) refuse("the number of tokens is negative");
    follow_switch(sequence);
    const int64_t count = std::clamp<int64_t>(sequence.length() - 1 - sequence.cached, 0, most);
    if (count == 0) return 0;
    require_source(id);
    land();
    const int64_t end = sequence.cached + count;
    entries_.cache().grow(id, end, false);
    while (sequence.cached < end) {
      if (logits == nullptr) {
        run_and_wait({stage_chunk(id, end)});
        sequence.cached = *entries_.mirror<int32_t>("lengths");
        continue;
      }
      // One at a time: a step's attention may store its own token, so no row sees another's.
      write_row(0, id, sequence.cached + 1);
      run_and_wait({{"step", 1}});
      fetch_logits(0, logits);
      logits += limits_.vocabulary;
      ++sequence.cached;
    }
    return count;
  }

  void step(std::span<const int32_t> ids, std::span<NextToken> results, float* logits) {
    std::ranges::fill(results, NextToken());
    check_rows(ids);
    std::optional<Error> failure;
    if (logits == nullptr && !flight_.empty() && std::ranges::equal(ids, flight_)) {
      continue_flight();
    } else {
      land();
      catch_up(ids, logits, failure);
    }
    for (size_t i = 0; i < ids.size(); ++i) results[i] = deliver(ids[i], failure);
    if (runs_ahead_ && logits == nullptr && flight_.empty()) take_off(ids, results);
    if (failure) throw Error(failure->status(), failure->what());
  }

 private:
  bool passes_switch(int64_t length) const { return limits_.rotary_switch > 0 && length > limits_.rotary_switch; }

  /// A sequence that crosses the switch is computed again from its start. No step in flight has it then.
  void follow_switch(TokenSequence& sequence) const {
    if (sequence.past_switch == passes_switch(sequence.length())) return;
    sequence.past_switch = !sequence.past_switch;
    sequence.cached = 0;
  }

  void require_source(int32_t id) {
    if (!limits_.source_shape.empty() && at(id).source_length == 0) {
      refuse("sequence " + std::to_string(id) + " has no source: encode one first");
    }
  }

  void check_rows(std::span<const int32_t> ids) {
    std::vector<bool> named(limits_.sequences);
    for (const int32_t id : ids) {
      if (at(id).tokens.empty()) refuse("sequence " + std::to_string(id) + " has no tokens to continue");
      if (named[id]) refuse("sequence " + std::to_string(id) + " is named twice");
      named[id] = true;
      require_source(id);
    }
  }

  /// Describes a row whose last token is the sequence's `length`th.
  void write_row(int64_t row, int32_t id, int64_t length) {
    const TokenSequence& sequence = at(id);
    const Sampling& sampling = sequence.sampling;
    entries_.mirror<int32_t>("tokens")[row] = length > 0 ? sequence.tokens[length - 1] : 0;
    entries_.mirror<int32_t>("lengths")[row] = static_cast<int32_t>(length);
    entries_.mirror<int32_t>("slots")[row] = id;
    entries_.mirror<uint64_t>("seeds")[row] = sampling.seed;
    if (sequence.source_length > 0) {
      entries_.mirror<int32_t>("source_lengths")[row] = static_cast<int32_t>(sequence.source_length);
    }
    if (limits_.rotary_switch > 0) entries_.mirror<int32_t>("past_switch")[row] = sequence.past_switch ? 1 : 0;
    constexpr float unreached = std::numeric_limits<float>::infinity();
    float* settings = entries_.mirror<float>("settings") + row * setting::count;
    settings[setting::inverse_temperature] = sequence.is_greedy() ? 1 : 1 / sampling.temperature;
    settings[setting::noise] = sequence.is_greedy() ? 0 : 1;
    settings[setting::top_k] = sampling.top_k > 0 ? static_cast<float>(sampling.top_k) : unreached;
    settings[setting::top_p] = sampling.top_p < 1 ? sampling.top_p : unreached;
    settings[setting::repetition_penalty] = sampling.repetition_penalty;
  }

  /// Sends the next chunk of a prompt, which goes no further than `end`.
  Entries::Run stage_chunk(int32_t id, int64_t end) {
    const TokenSequence& sequence = at(id);
    const int64_t count = std::min(end - sequence.cached, entries_.most_of("prompt"));
    write_row(0, id, sequence.cached + count);
    entries_.queue().copy(entries_.on_device("prompt"), &sequence.tokens[sequence.cached], count * sizeof(int32_t));
    return {"prompt", count};
  }

  void run_and_wait(const std::vector<Entries::Run>& runs) {
    entries_.upload();
    entries_.run(runs);
    entries_.queue().end(true);
  }

  void fetch_logits(int64_t row, float* to) {
    const size_t bytes = limits_.vocabulary * sizeof(float);
    entries_.queue().copy(to, entries_.on_device("logits") + row * bytes, bytes);
    entries_.queue().end(true);
  }

  /// The entries that these rows need after their logits. It also tells the device which tokens each has seen.
  std::vector<Entries::Run> stage_sampler(const Rows& rows) {
    const auto any = [&](const auto& test) {
      return std::ranges::any_of(rows, [&](int32_t id) { return test(at(id)); });
    };
    const int64_t count = std::ssize(rows);
    std::vector<Entries::Run> runs;
    if (any([](const TokenSequence& x) { return x.sampling.repetition_penalty != 1; })) {
      runs.emplace_back("penalise", count);
      seen_.assign(count * limits_.vocabulary, 0);
      for (int64_t row = 0; row < count; ++row) {
        for (const int32_t token : at(rows[row]).tokens) seen_[row * limits_.vocabulary + token] = 1;
      }
      entries_.queue().copy(entries_.on_device("seen"), seen_.data(), seen_.size());
    }
    if (any([](const TokenSequence& x) { return !x.is_greedy() && x.sampling.top_k > 0; }))
      runs.emplace_back("top_k", count);
    if (any([](const TokenSequence& x) { return !x.is_greedy() && x.sampling.top_p < 1; }))
      runs.emplace_back("top_p", count);
    runs.emplace_back(any([](const TokenSequence& x) { return !x.is_greedy(); }) ? "draw" : "greedy", count);
    return runs;
  }

  int32_t* chosen(size_t turn) const { return reinterpret_cast<int32_t*>(chosen_.get()) + turn * limits_.sequences; }

  /// Sends the flight's entries, and the copy of their tokens to the host.
  void send() {
    turn_ = 1 - turn_;
    entries_.run(flight_runs_);
    entries_.queue().copy(chosen(turn_), entries_.on_device("tokens"), flight_.size() * sizeof(int32_t));
    entries_.queue().mark(turn_);
    entries_.queue().end(false);
  }

  void receive(size_t turn) {
    entries_.queue().wait_for(turn);
    for (size_t row = 0; row < flight_.size(); ++row) {
      TokenSequence& sequence = at(flight_[row]);
      sequence.next = chosen(turn)[row];
      sequence.cached = sequence.length();
    }
  }

  /// Waits for the step in flight, whose tokens are kept for whoever asks.
  void land() {
    if (flight_.empty()) return;
    receive(turn_);
    flight_.clear();
  }

  /// Starts a step or a prompt's last chunk, whose rows have been written. `logits` is empty, or has a place for each.
  void launch(const Rows& rows, const Entries::Run& model, const std::vector<float*>& logits = {}) {
    flight_runs_ = stage_sampler(rows);
    if (logits.empty()) {
      flight_runs_.insert(flight_runs_.begin(), model);
      entries_.upload();
    } else {
      run_and_wait({model});
      for (size_t row = 0; row < logits.size(); ++row) fetch_logits(static_cast<int64_t>(row), logits[row]);
    }
    flight_ = rows;
    try {
      send();
    } catch (const Error&) {
      flight_.clear();
      throw;
    }
  }

  void launch_step(const Rows& rows, const std::vector<float*>& logits = {}) {
    for (size_t row = 0; row < rows.size(); ++row)
      write_row(static_cast<int64_t>(row), rows[row], at(rows[row]).length());
    launch(rows, {"step", std::ssize(rows)}, logits);
  }

  /// Whether the cache has room for that many tokens of the sequence. If not, `failure` says why, unless it is taken.
  bool make_room(int32_t id, int64_t length, std::optional<Error>& failure) {
    try {
      if (length > limits_.context) {
        throw Error(Status::over_limit, "sequence " + std::to_string(id) + " has filled the context of " +
                                            std::to_string(limits_.context) + " tokens");
      }
      entries_.cache().grow(id, length, false);
      return true;
    } catch (const Error& error) {
      if (!failure) failure = error;
      return false;
    }
  }

  /// Gives each sequence its `next`: those with a prompt one by one, and the others together.
  void catch_up(std::span<const int32_t> ids, float* logits, std::optional<Error>& failure) {
    Rows together;
    std::vector<float*> places;
    for (size_t i = 0; i < ids.size(); ++i) {
      TokenSequence& sequence = at(ids[i]);
      if (logits != nullptr) sequence.next.reset();
      follow_switch(sequence);
      if (sequence.next || !make_room(ids[i], sequence.length(), failure)) continue;
      std::vector<float*> place;
      if (logits != nullptr) place.push_back(logits + i * limits_.vocabulary);
      if (sequence.length() - sequence.cached <= 1) {
        together.push_back(ids[i]);
        places.insert(places.end(), place.begin(), place.end());
        continue;
      }
      const int64_t chunk = entries_.most_of("prompt");
      prefill(ids[i], (sequence.length() - sequence.cached - 1) / chunk * chunk, nullptr);
      launch({ids[i]}, stage_chunk(ids[i], sequence.length()), place);
      land();
    }
    if (together.empty()) return;
    launch_step(together, places);
    land();
  }

  /// Whether the sequence will want a token after `more` others, from the cache that it has, and has the room.
  bool goes_on(int32_t id, int64_t more) {
    const TokenSequence& sequence = at(id);
    const int64_t most = sequence.sampling.max_new_tokens;
    if (passes_switch(sequence.length() + more) != sequence.past_switch) return false;
    std::optional<Error> ignored;
    return (most == 0 || sequence.generated + more < most) && make_room(id, sequence.length() + more, ignored);
  }

  /// Receives the step in flight, having sent the one after it if all its rows go on.
  void continue_flight() {
    if (!std::ranges::all_of(flight_, [&](int32_t id) { return goes_on(id, 1); })) return land();
    const size_t earlier = turn_;
    send();
    receive(earlier);
    if (std::ranges::any_of(flight_, [&](int32_t id) { return at(id).next < 0; })) {
      entries_.queue().end(true);
      flight_.clear();
    }
  }

  void take_off(std::span<const int32_t> ids, std::span<const NextToken> results) {
    Rows rows;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (results[i].ending == Ending::none && goes_on(ids[i], 0)) rows.push_back(ids[i]);
    }
    if (!rows.empty()) launch_step(rows);
  }

  NextToken deliver(int32_t id, std::optional<Error>& failure) {
    TokenSequence& sequence = at(id);
    const std::optional<int32_t> token = std::exchange(sequence.next, std::nullopt);
    if (!token) return {};
    if (*token < 0) {
      sequence.cached = sequence.length() - 1;
      if (!failure) {
        failure =
            Error(Status::over_limit, "the logits of sequence " + std::to_string(id) +
                                          " are not finite: the model's values have left the range of their type");
      }
      return {};
    }
    sequence.tokens.push_back(*token);
    ++sequence.generated;
    const Sampling& sampling = sequence.sampling;
    if (std::ranges::count(sampling.stop_tokens, *token) > 0) return {*token, Ending::stop_token};
    const bool is_last = sampling.max_new_tokens > 0 && sequence.generated >= sampling.max_new_tokens;
    return {*token, is_last ? Ending::max_new_tokens : Ending::none};
  }

  const Generation& limits_;
  bool runs_ahead_;
  Allocation chosen_;  ///< Two turns of tokens. It outlives the queue, which waits for a copy to it.
  Entries entries_;
  std::vector<std::optional<TokenSequence>> sequences_;
  std::vector<uint8_t> seen_;
  Rows flight_;  ///< The rows of the step that was sent last, until it is received.
  std::vector<Entries::Run> flight_runs_;
  size_t turn_ = 0;
};

Generator::Generator(const std::shared_ptr<const Executable>& model, int64_t cache_limit) {
  if (model->plan().generation.context == 0) refuse("the model generates no tokens: export a decoder with --context");
  if (cache_limit < 0) refuse("the limit of the cache is negative");
  batch_ = std::make_unique<Batch>(model, cache_limit);
}

Generator::~Generator() = default;

int32_t Generator::open(const Sampling& sampling) { return batch_->open(sampling); }
void Generator::close(int32_t sequence) { batch_->close(sequence); }
void Generator::encode(int32_t sequence, const void* source, int64_t count) { batch_->encode(sequence, source, count); }
void Generator::append(int32_t sequence, std::span<const int32_t> tokens) { batch_->append(sequence, tokens); }
void Generator::rewind(int32_t sequence, int64_t length) { batch_->rewind(sequence, length); }
const std::vector<int32_t>& Generator::tokens(int32_t sequence) const { return batch_->at(sequence).tokens; }
int64_t Generator::cache_bytes() const { return batch_->cache_bytes(); }

int64_t Generator::prefill(int32_t sequence, int64_t most, float* logits) {
  return batch_->prefill(sequence, most, logits);
}

void Generator::step(std::span<const int32_t> sequences, std::span<NextToken> results, float* logits) {
  batch_->step(sequences, results, logits);
}

}  // namespace weft::runtime
