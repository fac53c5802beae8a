// The decision rule.
//
// Every model outputs 1 + C logits relative to the non-mated hypothesis: the first for an enrolled identity
// that is not a candidate, then one for each candidate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gaitsdk {

struct Candidate {
  int64_t identity;
  float distance;
  double probability = 0;
};

// The candidates of a batch of probes, with room for `capacity` each.
struct Shortlists {
  Shortlists(size_t probes, size_t max_count)
      : capacity(max_count), counts(probes), candidates(probes * max_count) {}

  Candidate* operator[](size_t probe) { return candidates.data() + probe * capacity; }
  const Candidate* operator[](size_t probe) const { return candidates.data() + probe * capacity; }

  size_t capacity;
  std::vector<size_t> counts;
  std::vector<Candidate> candidates;
};

struct Thresholds {
  // The best candidate's match score must reach this for `known`.
  double known;
  // The logit of being enrolled must not exceed this for `new`.
  double new_identity;
  // The log of the prior odds of being enrolled.
  double prior_logit = 0;
};

enum class Status { kKnown, kNew, kUnsure };

struct DecisionOutcome {
  Status status;
  double probability;
};

// Also sets the candidates' probabilities and sorts them in descending order. Throws std::domain_error if a
// logit is not finite.
DecisionOutcome decide_from_logits(const float* outputs, size_t stride, Candidate* candidates, size_t count,
                                   Thresholds thresholds);

}  // namespace gaitsdk
