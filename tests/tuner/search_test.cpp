#include "tuner/search.h"

#include <gtest/gtest.h>

#include <cmath>

namespace weft::tuner {
namespace {

using protocol::Outcome;
using schedule::Candidate;

/// 320 candidates whose estimates know of the rows, and nothing of the rest.
std::vector<Candidate> space() {
  std::vector<Candidate> all;
  for (const int64_t rows : {64, 128, 32, 256}) {
    for (const int64_t columns : {16, 32, 64, 128, 256}) {
      for (const int64_t stages : {2, 3, 4, 8}) {
        for (const int64_t split : {1, 2, 4, 8}) {
          all.push_back({"tiled",
                         {{"rows", rows}, {"columns", columns}, {"stages", stages}, {"split", split}},
                         "",
                         5 + 0.5 * std::abs(std::log2(rows / 64.0))});
        }
      }
    }
  }
  all.push_back({std::string(schedule::rule_based), {}, "", 5000});
  return all;
}

/// 10 at the best, of which the estimates expect little.
double true_time(const Candidate& candidate) {
  const std::array<double, 4> best = {128, 128, 4, 4};
  double time = candidate.choices.empty() ? 9000 : 10;
  for (size_t i = 0; i < candidate.choices.size(); ++i)
    time *= 1 + 0.15 * std::abs(std::log2(candidate.choices[i].second / best[i]));
  return time;
}

Record timed(const Candidate& candidate, double time, bool finalist = false) {
  return {candidate, {.outcome = Outcome::passed, .microseconds = time}, finalist};
}

TEST(Search, FindsTheBestInAFractionOfTheSpaceAndStaysFinished) {
  Search search(space(), {}, {});
  while (const std::optional<Candidate> next = search.next(20)) search.add(timed(*next, true_time(*next)));
  EXPECT_DOUBLE_EQ(search.best(), 10);
  EXPECT_LT(search.records().size(), 80U);
  EXPECT_EQ(to_string(search.records()[0].candidate), to_string(space()[0]));
  EXPECT_FALSE(Search(space(), search.records(), {}).next(20));
}

TEST(Search, NeverTriesWhatIsHopeless) {
  Search search(space(), {}, {});
  while (const std::optional<Candidate> next = search.next(1000)) search.add(timed(*next, true_time(*next)));
  EXPECT_EQ(search.records().size(), 320U);
}

TEST(Search, AFormerWinnerGoesFirstThoughTheTemplateHasOtherChoicesNow) {
  Search search(space(), {}, {{"tiled", {{"rows", 256}, {"split", 8}, {"swizzle", 1}}}, {"removed"}});
  EXPECT_EQ(to_string(*search.next(0)), "tiled rows=256 columns=16 stages=2 split=8");
  EXPECT_EQ(to_string(*search.next(0)), to_string(space()[0]));
  EXPECT_FALSE(search.next(0));
}

TEST(Search, ABrokenTemplateSoonGivesWayToTheRuleBasedKernel) {
  Search search(space(), {}, {});
  while (const std::optional<Candidate> next = search.next(2)) {
    search.add(next->schedule == "tiled" ? Record{*next, {.outcome = Outcome::wrong}} : timed(*next, 9000));
  }
  EXPECT_EQ(search.best(), 9000);
  EXPECT_LT(search.records().size(), 10U);
}

TEST(Search, ALuckyTimeDoesNotWin) {
  const std::vector<Candidate> all = space();
  Search search(all, {timed(all[0], 5), timed(all[1], 10), timed(all[2], 10.5), timed(all[3], 30)}, {});
  const std::map<std::string, double> truth = {
      {to_string(all[0]), 20}, {to_string(all[1]), 10.4}, {to_string(all[2]), 10.1}};
  while (const std::optional<Candidate> next = search.next_finalist())
    search.add(timed(*next, truth.at(to_string(*next)), true));
  EXPECT_EQ(to_string(fastest(search.records())->candidate), to_string(all[2]));
  EXPECT_EQ(search.records().size(), 4U);
}

TEST(Search, SustainedTimesDecideAmongTheContenders) {
  const std::vector<Candidate> all = space();
  Search search(all, {timed(all[0], 11.5), timed(all[1], 10), timed(all[2], 11), timed(all[3], 12.5)}, {});
  const std::map<std::string, double> truth = {
      {to_string(all[0]), 13}, {to_string(all[1]), 14}, {to_string(all[2]), 12}};
  while (const std::optional<Candidate> next = search.next_contender()) {
    Record record = *search.find(*next);
    record.sustained = truth.at(to_string(*next));
    search.add(record);
  }
  EXPECT_EQ(to_string(fastest(search.records())->candidate), to_string(all[2]));
  EXPECT_EQ(search.best(), 10);

  search.add(timed(all[2], 11.2, true));
  EXPECT_FALSE(search.next_contender());
  EXPECT_EQ(to_string(fastest(search.records())->candidate), to_string(all[2]));
  search.add(timed(all[4], 8));
  EXPECT_EQ(to_string(fastest(search.records())->candidate), to_string(all[4]));
}

TEST(Search, AnUnluckyDefaultIsTimedAgain) {
  const std::vector<Candidate> all = space();
  Search search(all, {timed(all[0], 18), timed(all[1], 10, true), timed(all[2], 17)}, {});
  EXPECT_EQ(to_string(search.next_finalist().value()), to_string(all[0]));
  EXPECT_FALSE(search.next_finalist());
  search.add(timed(all[0], 9, true));
  EXPECT_EQ(search.best(), 9);
  EXPECT_FALSE(search.next_finalist());
}

}  // namespace
}  // namespace weft::tuner
