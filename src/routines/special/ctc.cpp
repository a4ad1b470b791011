// The forward and backward variables of Graves et al., as logarithms in float64. State 2i is the
// blank before label i, and state 2i + 1 is that label.
#include "routines/special/ctc.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "routines/routine.h"

namespace firesteel::routines::ctc {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

using Integers = std::span<const std::int64_t>;

double log_add(double a, double b) {
  constexpr double kNegligible = 37;  // exp(-37) is lost beside 1.
  if (a == kNever) return b;
  const double gap = std::abs(a - b);
  return std::max(a, b) + (gap > kNegligible ? 0 : std::log(1 + std::exp(-gap)));
}

// Before the first frame, every path stands in the first state.
void begin(std::vector<double>& states, Integers labels) {
  states.assign(2 * labels.size() + 1, kNever);
  states[0] = 0;
}

// A path stays, takes a step, or skips the blank between two different labels.
void move_on(std::span<double> states, Integers labels) {
  double previous_label = kNever;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const double blank = states[2 * i];
    const double label = states[2 * i + 1];
    states[2 * i] = log_add(blank, previous_label);
    const bool repeats = i > 0 && labels[i] == labels[i - 1];
    states[2 * i + 1] = log_add(label, repeats ? blank : states[2 * i]);
    previous_label = label;
  }
  states.back() = log_add(states.back(), previous_label);
}

template <typename Real>
void emit(std::span<double> states, Integers labels, const Real* frame, std::int64_t blank) {
  for (std::size_t i = 0; i < labels.size(); ++i) {
    states[2 * i] += frame[blank];
    states[2 * i + 1] += frame[labels[i]];
  }
  states.back() += frame[blank];
}

double log_likelihood(std::span<const double> states) {
  return states.size() == 1 ? states[0] : log_add(states.back(), states[states.size() - 2]);
}

struct Sequence {
  Fault fault = NoFault;
  Integers labels;
  std::int64_t frames = 0;
};

Sequence sequence_of(const RoutineCall& call, std::int64_t task) {
  const std::int64_t* const arguments = call.arguments;
  const std::int64_t start = call.tensor<const std::int64_t>(2)[task];
  const std::int64_t count = call.tensor<const std::int64_t>(3)[task];
  const std::int64_t frames = call.tensor<const std::int64_t>(4)[task];
  if (frames < 0 || frames > arguments[Frames]) return {BadFrameCount};
  if (count < 0 || count > arguments[MostLabels] || start < 0 || start > arguments[Labels] - count)
    return {BadLabelCount};
  const Integers labels(call.tensor<const std::int64_t>(1) + start, count);
  for (const std::int64_t label : labels) {
    if (label < 0 || label >= arguments[Classes]) return {BadLabel};
  }
  return {NoFault, labels, frames};
}

template <typename Real>
Real* frame_of(const RoutineCall& call, int tensor, std::int64_t task, std::int64_t frame) {
  return call.tensor<Real>(tensor) +
         (frame * call.arguments[Batch] + task) * call.arguments[Classes];
}

template <typename Real>
std::int32_t losses(const RoutineCall& call) {
  const std::int64_t width = call.arguments[States];
  std::vector<double> states;
  for (std::int64_t task = call.first_task; task < call.task_limit; ++task) {
    const auto [fault, labels, frames] = sequence_of(call, task);
    if (fault != NoFault) return fault;
    Real* const kept = call.tensor<Real>(6) + task * call.arguments[Frames] * width;
    std::fill_n(kept, call.arguments[Frames] * width, kNever);
    begin(states, labels);
    for (std::int64_t frame = 0; frame < frames; ++frame) {
      move_on(states, labels);
      emit(states, labels, frame_of<Real>(call, 0, task, frame), call.arguments[Blank]);
      std::copy_n(states.begin(), std::min(width, std::ssize(states)), kept + frame * width);
    }
    call.tensor<Real>(5)[task] = static_cast<Real>(-log_likelihood(states));
  }
  return 0;
}

// Gives the log-likelihood.
template <typename Real>
double find_forward(const RoutineCall& call, std::int64_t task, const Sequence& sequence,
                    std::vector<double>& forward) {
  std::vector<double> states;
  begin(states, sequence.labels);
  const std::int64_t width = std::ssize(states);
  const std::int64_t given = call.arguments[States];
  forward.clear();
  forward.reserve(sequence.frames * width);
  for (std::int64_t frame = 0; frame < sequence.frames; ++frame) {
    if (given >= width) {
      std::copy_n(call.tensor<const Real>(6) + (task * call.arguments[Frames] + frame) * given,
                  width, states.begin());
    } else {
      move_on(states, sequence.labels);
      emit(states, sequence.labels, frame_of<Real>(call, 0, task, frame), call.arguments[Blank]);
    }
    forward.insert(forward.end(), states.begin(), states.end());
  }
  return given >= width ? -call.tensor<const Real>(5)[task] : log_likelihood(states);
}

// The backward variables are the forward ones of the reversed sequence.
template <typename Real>
std::int32_t posteriors(const RoutineCall& call) {
  // Below this lie subnormal numbers, which are slow and count for nothing here.
  const double lowest_log = std::log(std::numeric_limits<Real>::min());
  const std::int64_t blank = call.arguments[Blank];
  std::vector<double> states;
  std::vector<double> forward;
  for (std::int64_t task = call.first_task; task < call.task_limit; ++task) {
    for (std::int64_t frame = 0; frame < call.arguments[Frames]; ++frame)
      std::fill_n(frame_of<Real>(call, 7, task, frame), call.arguments[Classes], 0);
    const Sequence sequence = sequence_of(call, task);
    const auto& [fault, labels, frames] = sequence;
    const std::int64_t width = 2 * std::ssize(labels) + 1;
    const double total = find_forward<Real>(call, task, sequence, forward);

    const std::vector<std::int64_t> reversed(labels.rbegin(), labels.rend());
    begin(states, reversed);
    for (std::int64_t frame = frames - 1; frame >= 0; --frame) {
      move_on(states, reversed);
      Real* const result = frame_of<Real>(call, 7, task, frame);
      // Where the last label is the blank itself, eager loses the paths that end behind it.
      const bool drops_last = frame == frames - 1 && !labels.empty() && labels.back() == blank;
      for (std::int64_t state = 0; state < width - (drops_last ? 1 : 0); ++state) {
        const double share = forward[frame * width + state] + states[width - 1 - state] - total;
        if (share < lowest_log) continue;
        result[state % 2 == 0 ? blank : labels[state / 2]] += std::exp(static_cast<Real>(share));
      }
      emit(states, reversed, frame_of<Real>(call, 0, task, frame), blank);
    }
  }
  return 0;
}

std::int32_t any_losses(const RoutineCall& call) {
  return call.arguments[IsDouble] != 0 ? losses<double>(call) : losses<float>(call);
}

std::int32_t any_posteriors(const RoutineCall& call) {
  return call.arguments[IsDouble] != 0 ? posteriors<double>(call) : posteriors<float>(call);
}

}  // namespace

FIRESTEEL_ROUTINE(ctc_losses, any_losses)
FIRESTEEL_ROUTINE(ctc_posteriors, any_posteriors)

}  // namespace firesteel::routines::ctc
