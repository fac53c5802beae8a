#include "decision/decision_rule.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace gaitsdk {
namespace {

// For `known`, the best candidate must be this many times as likely as all other identities together.
constexpr double kMinDominanceRatio = 6;

// Logits grow logarithmically above kLinearLimit, so that a probability never rounds to 0 or 1.
double compress_logit(double logit) {
  constexpr double kLinearLimit = 20;
  const double excess = std::abs(logit) - kLinearLimit;
  return excess > 0 ? std::copysign(kLinearLimit + std::log1p(excess), logit) : logit;
}

}  // namespace

DecisionOutcome decide_from_logits(const float* outputs, size_t stride, Candidate* candidates, size_t count,
                                   Thresholds thresholds) {
  if (count == 0) return {Status::kNew, 0};
  if (!std::all_of(outputs, outputs + (count + 1) * stride, [](float value) { return std::isfinite(value); }))
    throw std::domain_error("The decision model gave a number that is not finite.");
  size_t best = 0;
  for (size_t i = 1; i <= count; ++i) best = outputs[i * stride] > outputs[best * stride] ? i : best;
  const float top = outputs[best * stride], match_score = outputs[best * stride + stride - 1];
  double total = std::exp(outputs[0] - top);
  for (size_t i = 0; i < count; ++i)
    total += candidates[i].probability = std::exp(outputs[(i + 1) * stride] - top);
  const double enrolled = top + std::log(total) + thresholds.prior_logit,
               probability = 1 / (1 + std::exp(-compress_logit(enrolled)));
  std::sort(candidates, candidates + count, [](const Candidate& a, const Candidate& b) {
    return a.probability != b.probability ? a.probability > b.probability : a.identity < b.identity;
  });
  const double best_weight = candidates[0].probability;
  for (size_t i = 0; i < count; ++i) candidates[i].probability *= probability / total;
  // A dominant candidate has the largest logit, so `top` is its logit.
  if (best_weight >= kMinDominanceRatio * (total - best_weight) && match_score >= thresholds.known)
    return {Status::kKnown, probability};
  return {enrolled <= thresholds.new_identity ? Status::kNew : Status::kUnsure, probability};
}

}  // namespace gaitsdk
