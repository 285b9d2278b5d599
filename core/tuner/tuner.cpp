#include "tuner/tuner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <thread>
#include <utility>

#include "support/parallel.h"
#include "tuner/client/trial.h"
#include "tuner/pool.h"
#include "tuner/power_limit.h"
#include "tuner/search.h"
#include "worker/store.h"

namespace weft::tuner {
namespace {

using protocol::Outcome;
using schedule::Candidate;

constexpr double search_share = 0.9;     // Of a budget. The rest is for the finalists.
constexpr double hopeless_factor = 1.5;  // A candidate this much slower than the best gets one sample.

// The runs at a GPU's power limit (power_limit.h).
constexpr double sustained_seconds = 0.5;  // Of each.
constexpr int64_t sustained_samples = 20;
constexpr double most_sustained_budget = 0.7;  // A budget that they would take more of goes without them.
constexpr double least_sustained_budget = 10;  // In seconds; likewise.
constexpr double latest_sustained_end = 50;    // In seconds, without a budget.

/// Why a candidate is timed.
enum class Round : uint8_t { search, final, sustained };

/// A task, as far as it has come.
struct Subject {
  std::optional<Search> search;
  std::deque<Candidate> requested;
  double rough_time = 0;
  double flops = 0;
  plan::Chain chain;
  std::optional<protocol::Problem> problem;  ///< Made when it is first needed, which with a full cache is never.
  std::string fault;
};

/// A candidate on its way to a record.
struct Trial {
  size_t task = 0;
  Candidate candidate;
  Round round = Round::search;
  std::optional<protocol::Module> chain;
  std::optional<protocol::Measurement> refusal;  ///< In place of the chain, if it did not lower.
  bool out = false;
};

int64_t all_weight_bytes(const Task& task) {
  return client::weight_bytes(task.workload) * std::max<int64_t>(1, std::ssize(task.groups));
}

class Tuning {
 public:
  Tuning(const std::vector<Task>& tasks, const script::Registry& registry, const std::vector<client::Worker*>& workers,
         Database& database, const Options& options, const Progress& progress)
      : tasks_(tasks),
        registry_(registry),
        database_(database),
        options_(options),
        progress_(progress),
        pool_(workers, progress),
        target_(pool_.device().target),
        one_cpu_(workers.size() == 1 && !target_.is_gpu()),
        subjects_(tasks.size()) {}

  Result run() && {
    progress_.report("Listing candidates");
    database_.shrink(worker::results_limit(parent_path(database_.path())));
    std::map<size_t, int64_t> model_weights;
    for (const Task& task : tasks_) model_weights[task.point] += all_weight_bytes(task);
    parallel_for(std::ssize(tasks_), [&](int64_t task) { prepare(task, model_weights.at(tasks_[task].point)); });
    while (!progress_.cancelled() && !past(1) && step()) report_progress();
    result_.cancelled = progress_.cancelled();
    return finish();
  }

 private:
  void prepare(size_t task, int64_t model_weights) {
    const schedule::Workload& workload = tasks_[task].workload;
    Subject& subject = subjects_[task];
    const bool searched = tasks_[task].selected && tasks_[task].requested.empty() && !progress_.cancelled();
    std::vector<Record> known = database_.records(workload.key, pool_.device(), registry_);
    for (const Candidate& candidate : tasks_[task].requested) {
      const auto is_it = [&](const Record& record) { return to_string(record.candidate) == to_string(candidate); };
      if (tasks_[task].afresh || std::none_of(known.begin(), known.end(), is_it))
        subject.requested.push_back(candidate);
    }
    subject.search.emplace(searched ? schedule::candidates(workload, target_, registry_) : std::vector<Candidate>(),
                           std::move(known), database_.former_winners(workload.key));
    subject.rough_time = client::rough_time(workload, target_);
    subject.flops = schedule::flops(workload);
    subject.chain = client::chain_for(workload, target_, model_weights);
  }

  /// False when nothing is left to do.
  bool step() {
    if (progress_.paused()) wait_while_paused();
    if (searching_ && past(search_share - budget_for_sustaining())) {
      searching_ = false;
      pool_.recall();
    }
    if (const int64_t room = pool_.room(); room > 0 && !interrupted()) {
      while (std::ssize(trials_) - pool_.jobs_out() < room && begin_trial()) continue;
      if (trials_.empty()) return false;
      lower_trials();
      send_trials();
    }
    for (Pool::Answer& answer : pool_.collect()) receive(std::move(answer));
    return true;
  }

  double elapsed() const { return watch_.seconds() - paused_seconds_; }
  bool past(double share_of_budget) const {
    return options_.budget > 0 && elapsed() > share_of_budget * options_.budget;
  }
  bool interrupted() const { return progress_.cancelled() || progress_.paused() || past(1); }

  void wait_while_paused() {
    pool_.recall();
    const Stopwatch pause;
    while (progress_.paused() && !progress_.cancelled()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    paused_seconds_ += pause.seconds();
  }

  /// What the task adds to the model's time, as far as is known.
  double weight(size_t task) const {
    const Subject& subject = subjects_[task];
    const double time = subject.search->best() > 0 ? subject.search->best() : subject.rough_time;
    return time * tasks_[task].trips * static_cast<double>(std::max<size_t>(1, tasks_[task].groups.size()));
  }

  /// The tasks whose contenders are timed at the power limit. They belong to the first point.
  std::vector<size_t> hot_tasks() const {
    std::vector<Load> loads;
    for (size_t task = 0; task < tasks_.size() && tasks_[task].point == 0; ++task) {
      loads.push_back({subjects_[task].flops, subjects_[task].search->best(), weight(task)});
    }
    std::vector<size_t> hot = worth_sustaining(loads, target_);
    std::erase_if(hot, [&](size_t task) {
      return !tasks_[task].selected || !tasks_[task].requested.empty() || !subjects_[task].fault.empty();
    });
    return hot;
  }

  double seconds_for_sustaining() const {
    size_t runs = 0;
    for (const size_t task : hot_tasks()) runs += subjects_[task].search->contenders().size();
    return static_cast<double>(runs) * sustained_seconds;
  }

  /// The share of the budget that those runs are to have; 0 if there are to be none.
  double budget_for_sustaining() const {
    if (options_.budget < least_sustained_budget) return 0;
    const double share = seconds_for_sustaining() / options_.budget;
    return share <= most_sustained_budget ? share : 0;
  }

  /// How many fruitless candidates in a row end each task's search: more for a larger share of the model's time, and
  /// on a machine where candidates are cheaper.
  std::vector<int64_t> patiences() const {
    std::vector<int64_t> result(tasks_.size(), std::numeric_limits<int32_t>::max());
    if (options_.budget > 0) return result;
    const double scale = std::clamp(5.0 * static_cast<double>(pool_.device().compilers), 10.0, 40.0);
    std::map<size_t, double> totals;
    for (size_t task = 0; task < tasks_.size(); ++task) {
      totals[tasks_[task].point] += tasks_[task].selected ? weight(task) : 0;
    }
    for (size_t task = 0; task < tasks_.size(); ++task) {
      const Task& own = tasks_[task];
      result[task] =
          own.selected ? std::lround(scale * std::sqrt(own.importance * weight(task) / totals[own.point])) : 0;
    }
    return result;
  }

  /// Each point's tasks, in the order in which one more candidate is likely to pay. The first round gives each task
  /// one.
  std::map<size_t, std::vector<size_t>> by_urgency() const {
    std::vector<std::tuple<bool, double, size_t>> ranks;
    for (size_t task = 0; task < tasks_.size(); ++task) {
      if (!subjects_[task].fault.empty()) continue;
      const Search& search = *subjects_[task].search;
      const bool begun = search.pending() > 0 || search.best() > 0;
      ranks.emplace_back(begun, -weight(task) / std::pow(search.fruitless() + 1, 2), task);
    }
    std::sort(ranks.begin(), ranks.end());
    std::map<size_t, std::vector<size_t>> orders;
    for (const auto& [begun, gain, task] : ranks) orders[tasks_[task].point].push_back(task);
    return orders;
  }

  bool begin_trial() {
    const std::vector<int64_t> patience = patiences();
    const auto begins = [&](const auto& point) { return begin_trial(point.second, patience); };
    return std::ranges::any_of(by_urgency(), begins) || begin_sustained_trial();
  }

  bool begin(size_t task, std::optional<Candidate> candidate, Round round) {
    if (candidate) trials_.emplace(++last_ticket_, Trial{task, std::move(*candidate), round});
    return candidate.has_value();
  }

  /// These come last and back to back, so that the GPU stays at its limit, and no burst is timed on a lowered clock.
  bool begin_sustained_trial() {
    const auto is_sustained = [](const auto& entry) { return entry.second.round == Round::sustained; };
    if (!std::ranges::all_of(trials_, is_sustained)) return false;
    if (!sustains_.has_value()) {
      sustains_ = options_.budget > 0 ? budget_for_sustaining() > 0
                                      : elapsed() + seconds_for_sustaining() < latest_sustained_end;
    }
    return *sustains_ && std::ranges::any_of(hot_tasks(), [&](size_t task) {
      return begin(task, subjects_[task].search->next_contender(), Round::sustained);
    });
  }

  bool begin_trial(const std::vector<size_t>& order, const std::vector<int64_t>& patience) {
    for (const size_t task : order) {
      Subject& subject = subjects_[task];
      if (!subject.requested.empty()) {
        begin(task, std::move(subject.requested.front()), Round::final);
        subject.requested.pop_front();
        return true;
      }
      if (searching_ && begin(task, subject.search->next(patience[task]), Round::search)) return true;
    }
    for (const size_t task : order) {
      const auto searches = [&](const auto& entry) {
        return entry.second.task == task && entry.second.round == Round::search;
      };
      if (!tasks_[task].selected || !tasks_[task].requested.empty() ||
          std::any_of(trials_.begin(), trials_.end(), searches))
        continue;
      if (begin(task, subjects_[task].search->next_finalist(), Round::final)) return true;
    }
    return false;
  }

  void lower(Trial& trial) const {
    try {
      trial.chain = client::make_chain(tasks_[trial.task].workload, trial.candidate, target_, registry_,
                                       subjects_[trial.task].chain);
    } catch (const Error& error) {
      // A mistake in a script is for its author to hear of at once.
      if (error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::internal) throw;
      trial.refusal = {error.kind() == ErrorKind::unsupported ? Outcome::rejected : Outcome::compile_error,
                       error.what()};
    }
  }

  void pose_problem(size_t task) {
    try {
      subjects_[task].problem = client::make_problem(tasks_[task].workload, target_, registry_);
    } catch (const Error& error) {
      subjects_[task].fault = error.what();
    }
  }

  void lower_trials() {
    std::vector<std::function<void()>> work;
    std::set<size_t> unposed;
    for (auto& entry : trials_) {
      Trial& trial = entry.second;
      if (!subjects_[trial.task].problem && unposed.insert(trial.task).second)
        work.emplace_back([&] { pose_problem(trial.task); });
      if (!trial.chain && !trial.refusal) work.emplace_back([&] { lower(trial); });
    }
    parallel_for(std::ssize(work), [&](int64_t item) {
      if (!interrupted()) work[item]();
    });
  }

  protocol::Effort effort_for(const Trial& trial) const {
    if (trial.round == Round::final) return client::final_effort(target_);
    protocol::Effort effort = client::search_effort(target_);
    if (trial.round == Round::search) {
      effort.hopeless = hopeless_factor * subjects_[trial.task].search->best();
    } else {
      effort.samples = sustained_samples;
      effort.sample_microseconds = 1e6 * sustained_seconds / sustained_samples;
    }
    return effort;
  }

  void send_trials() {
    for (auto next = trials_.begin(); next != trials_.end();) {
      auto& [ticket, trial] = *next++;
      const Subject& subject = subjects_[trial.task];
      if (trial.out) continue;
      if (!subject.fault.empty() || (!searching_ && trial.round == Round::search)) {
        subjects_[trial.task].search->abandon(trial.candidate);
        trials_.erase(uint64_t{ticket});
      } else if (trial.refusal) {
        conclude(ticket, *trial.refusal);
      } else if (trial.chain && subject.problem && !interrupted()) {
        const protocol::Measure request = {*subject.problem, *trial.chain, subject.chain.length, effort_for(trial)};
        trial.out = pool_.send(ticket, {target_, request}, trial.round != Round::search);
      }
    }
  }

  void receive(Pool::Answer answer) {
    Trial& trial = trials_.at(answer.ticket);
    trial.out = false;
    if (!answer.reply) return;
    if (answer.reply->status == protocol::Status::bad_reference) {
      subjects_[trial.task].fault = answer.reply->message;
      return;
    }
    protocol::expect_done(*answer.reply);
    conclude(answer.ticket, answer.reply->measurement);
  }

  void conclude(uint64_t ticket, protocol::Measurement measurement) {
    Trial trial = std::move(trials_.extract(ticket).mapped());
    Search& search = *subjects_[trial.task].search;
    Record record = {std::move(trial.candidate), std::move(measurement), trial.round != Round::search};
    const Outcome outcome = record.measurement.outcome;
    const Record* earlier = search.find(record.candidate);
    if (trial.round == Round::sustained && record.timed()) {
      const double sustained = record.measurement.microseconds;
      record = *earlier;
      record.sustained = sustained;
    }
    // Whatever else runs on a CPU only ever slows a kernel, so of two times from one machine the lower is the truer.
    if (one_cpu_ && !tasks_[trial.task].afresh && earlier != nullptr && earlier->timed() && record.timed() &&
        earlier->measurement.microseconds < record.measurement.microseconds) {
      record.measurement = earlier->measurement;
    }
    if (outcome == Outcome::rejected) record.candidate.rejection = record.measurement.reason;
    database_.store(tasks_[trial.task].workload, pool_.device(), registry_, record);
    const size_t before = search.records().size();
    search.add(record);
    if (outcome != Outcome::rejected && search.records().size() > before) ++result_.measured;
    if (outcome != Outcome::rejected && outcome != Outcome::passed) failures_[trial.task].push_back(record);
    if (options_.listener)
      options_.listener({trial.task, std::move(record), elapsed(), search.best(), total(), seconds_left()});
  }

  double total() const {
    double sum = 0;
    for (size_t task = 0; task < tasks_.size(); ++task) {
      const Subject& subject = subjects_[task];
      if (subject.search->best() > 0) sum += weight(task);
      if (tasks_[task].selected && subject.search->best() == 0 && subject.fault.empty()) return 0;
    }
    return sum;
  }

  double seconds_left() const {
    constexpr double extension = 1.5;  // Each improvement lengthens a search.
    const double budget_left = options_.budget > 0 ? std::max(0.0, options_.budget - elapsed()) : -1;
    if (result_.measured < 4) return budget_left;
    const std::vector<int64_t> patience = patiences();
    auto candidates = static_cast<double>(trials_.size());
    for (size_t task = 0; task < tasks_.size(); ++task) {
      const Subject& subject = subjects_[task];
      if (!subject.fault.empty()) continue;
      candidates += extension * static_cast<double>(subject.search->remaining(patience[task])) +
                    static_cast<double>(subject.requested.size());
    }
    const double left = candidates * elapsed() / static_cast<double>(result_.measured);
    return budget_left >= 0 ? std::min(left, budget_left) : left;
  }

  void report_progress() {
    if (reported_.seconds() < 0.1) return;
    reported_ = {};
    const double left = seconds_left();
    const std::string awaited = pool_.waiting_for();
    const bool searches =
        std::ranges::any_of(tasks_, [](const Task& task) { return task.selected && task.requested.empty(); });
    const std::string stage =
        awaited.empty()
            ? fmt::format(fmt::runtime(searches ? "Tuning: {} candidates" : "Timing kernels alone: {} done"),
                          result_.measured)
            : "Waiting for the worker on " + awaited;
    progress_.report(stage, left < 0 ? -1 : elapsed() / (elapsed() + left), left);
  }

  Result finish() {
    result_.warnings = pool_.take_warnings();
    for (std::string& warning : database_.take_warnings()) result_.warnings.push_back(std::move(warning));
    for (const auto& [task, failed] : failures_) {
      result_.warnings.push_back(fmt::format(
          "{}: {} failed, such as {} ({}): {}", tasks_[task].workload.name,
          failed.size() == 1 ? "1 candidate" : fmt::format("{} candidates", failed.size()),
          to_string(failed[0].candidate), to_string(failed[0].measurement.outcome), failed[0].measurement.reason));
    }
    const bool complete = !result_.cancelled && searching_ && !past(search_share);
    for (size_t task = 0; task < tasks_.size(); ++task) {
      Subject& subject = subjects_[task];
      const bool searched = complete && tasks_[task].selected && tasks_[task].requested.empty();
      const auto passed = [](const Record& record) { return record.measurement.outcome == Outcome::passed; };
      const std::vector<Record>& records = result_.records.emplace_back(subject.search->records());
      if (searched && subject.fault.empty() && std::none_of(records.begin(), records.end(), passed))
        subject.fault = "no candidate passed";
      if (!subject.fault.empty())
        result_.faults.push_back(fmt::format("{}: {}", tasks_[task].workload.name, subject.fault));
    }
    result_.seconds = elapsed();
    return std::move(result_);
  }

  const std::vector<Task>& tasks_;
  const script::Registry& registry_;
  Database& database_;
  const Options& options_;
  const Progress& progress_;
  Pool pool_;
  Target target_;
  bool one_cpu_;

  Stopwatch watch_;
  Stopwatch reported_;
  double paused_seconds_ = 0;
  bool searching_ = true;
  std::optional<bool> sustains_;  ///< Decided when all else is done.
  std::vector<Subject> subjects_;
  std::map<uint64_t, Trial> trials_;
  uint64_t last_ticket_ = 0;
  std::map<size_t, std::vector<Record>> failures_;
  Result result_;
};

}  // namespace

std::vector<Task> tasks_of(const graph::Graph& graph, const fusion::Partition& partition) {
  std::vector<schedule::Workload> workloads(partition.groups.size());
  parallel_for(std::ssize(workloads),
               [&](int64_t group) { workloads[group] = schedule::extract(graph, partition, partition.groups[group]); });
  std::vector<Task> tasks;
  std::map<std::string, size_t> numbers;
  for (size_t group = 0; group < workloads.size(); ++group) {
    const auto [entry, added] = numbers.emplace(workloads[group].key, tasks.size());
    if (added) tasks.push_back({std::move(workloads[group])});
    tasks[entry->second].groups.push_back(static_cast<fusion::GroupId>(group));
  }
  return tasks;
}

int64_t weight_bytes(const std::vector<Task>& tasks) {
  int64_t bytes = 0;
  for (const Task& task : tasks) bytes += all_weight_bytes(task);
  return bytes;
}

Result tune(const std::vector<Task>& tasks, const script::Registry& registry,
            const std::vector<client::Worker*>& workers, Database& database, const Options& options,
            const Progress& progress) {
  try {
    return Tuning(tasks, registry, workers, database, options, progress).run();
  } catch (const Error& error) {
    // Only the wait for the first worker ends in this way.
    if (error.kind() != ErrorKind::cancelled) throw;
    return {.records = std::vector<std::vector<Record>>(tasks.size()), .cancelled = true};
  }
}

}  // namespace weft::tuner
