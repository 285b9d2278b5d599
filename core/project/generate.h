#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "measure/measure.h"

// Text from a language model. Its library, from the cache, runs in the user's Python beside the `tokenizers` package.

namespace weft::project {

/// What is not given is as the model's configuration has it.
struct GenerateOptions {
  std::string prompt;
  std::string tokenizer;  ///< Empty takes the tokenizer.json beside the model.
  int64_t max_new_tokens = 256;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  uint64_t seed = 0;
  std::function<void(const std::string&)> listener;  ///< Takes each piece of the text as it comes.
};

struct Generated {
  std::string text;
  std::vector<int32_t> tokens;
  int64_t prompt_tokens = 0;
  std::string ending;                       ///< "stop_token", "max_new_tokens" or "context".
  double first_token_us = 0;                ///< From the prompt's tokens on.
  std::optional<double> tokens_per_second;  ///< After the first.
};

/// Whether the model takes a key-value cache as inputs, so that `Settings::context` is for it.
bool takes_cache(const compiler::ModelFile& model);
/// For a user who names none: the model's own limit, up to 2,048.
int64_t usual_context(const compiler::ModelFile& model);

/// The compilation is of any entry of a decoder.
Generated generate(measure::Session& session, const compiler::Compilation& compilation,
                   const measure::Document& document, const GenerateOptions& options, const Progress& progress = {});

/// "A prompt of 12 tokens, and the first new one after 31.0 ms; then 63 at 85.2 tokens a second."
std::string describe(const Generated& generated);

}  // namespace weft::project
