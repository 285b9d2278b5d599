#pragma once

#include "measure/comparison.h"

// What to try next, and trying it. docs/verdicts.md lists the kinds of finding.

namespace weft::advice {

using measure::Comparison;
using measure::Contender;
using tuner::Document;
using tuner::Session;

/// What a finding proposes: an edit of the document, a search, or both.
struct Change {
  std::function<void(Document&)> edit;
  enum class Search : uint8_t {
    none,
    untuned,  ///< Tunes the kernels that are untuned.
    longer,   ///< Searches on for `kernel`, past where tuning ended by itself.
  } search = Search::none;
  std::string kernel;    ///< Its key.
  bool narrows = false;  ///< It lowers a precision, so the model must pass `verify` first.
  bool asks = false;  ///< It changes the model's interface, or risks its accuracy, so `try_all` leaves it to the user.

  bool exists() const { return edit || search != Search::none; }
};

struct Finding {
  std::string kind;   ///< An identifier, such as "pin" or "untuned".
  std::string title;  ///< What to do: "Unpin matmul.2".
  std::string why;
  std::vector<std::string> kernels;  ///< By name; the costliest first.
  /// If the change was measured to be faster, what it saves. Otherwise the kernels' time above their roofline, which no
  /// change can exceed and few will reach.
  double stake_us = 0;
  std::optional<Comparison> gain;  ///< The changed model against the present one, only if it is faster.
  Change change;
};

struct Options {
  std::optional<measure::Data> data;  ///< The user's inputs, to time and to verify on; else random ones.
  double tolerance = 0;               ///< As `verify` takes it.
  double budget_seconds = 0;          ///< For each search. With 0, tuning ends by itself.
};

struct Advice {
  /// Those with a measured gain, then those that tune, then the other leads; within each, by the time at stake.
  std::vector<Finding> findings;
  tuner::Results results;  ///< The document's, with the run that the findings rest on, and the device's ceilings.
};

/// Times the model, and compares it with each change that needs no tuning. So a gain that it claims was measured.
Advice advise(Session& session, const Contender& model, const Options& options = {}, const Progress& progress = {});

struct Attempt {
  std::string title;
  bool kept = false;
  std::optional<Comparison> comparison;  ///< After against before. Absent if `note` says why.
  std::string note;
};

/// "Unpin matmul: kept. The model is 1.52× faster (…)."
std::string describe(const Attempt& attempt);

/// Applies the finding's change to `model`, and undoes it unless the verdict is "faster". Tuning is kept unless the
/// verdict is "slower".
Attempt try_finding(Session& session, Contender& model, const Finding& finding, const Options& options = {},
                    const Progress& progress = {});

struct Attempts {
  std::vector<Attempt> each;
  std::optional<Comparison> overall;  ///< The end against the beginning, if anything was kept.
};

/// Tries the findings in order. Then it tries together those that made no difference alone. If it is cancelled,
/// `model` has the changes that were kept until then.
Attempts try_all(Session& session, Contender& model, const std::vector<Finding>& findings, const Options& options = {},
                 const std::function<void(const Attempt&)>& listener = {}, const Progress& progress = {});

}  // namespace weft::advice
