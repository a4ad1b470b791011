#include "runtime/plan/schedule.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/plan/team.h"
#include "runtime/plan/thread_pool.h"
#include "support/routine_call.h"

namespace firesteel::runtime {
namespace {

// Work is counted in vector instructions, of which a core does a few thousand in a microsecond.
// Handing data to another core and hearing back takes about half of one.
constexpr std::int64_t kLeastWorkForAThread = 2048;
// Starting and ending a parallel region takes a few microseconds even if the team is awake.
constexpr std::int64_t kLeastWorkForATeam = 32768;
// Reversing finer pieces would gain little more, and enter the kernel more often.
constexpr std::int64_t kMostReversedPieces = 8;
// Claiming a unit and entering a kernel should cost little beside the unit itself.
constexpr std::int64_t kLeastWorkForAUnit = 8192;
constexpr std::int64_t kMostUnitsInAShare = 64;
// Each look at another share is a cache miss, so a large team looks only at neighbours.
constexpr int kMostSharesToVisit = 8;
// Some tens of microseconds. After that the thread that we wait for may need this core.
constexpr int kSpinsBeforeYielding = 2000;

// Sums of this much cannot overflow.
constexpr std::int64_t kPlentyOfWork = std::int64_t{1} << 40;
// Of steps side by side. A longer run is taken in several groups.
constexpr std::size_t kLargestGroup = 8;

constexpr int kAllStrands = -1;

// Where part `index` starts if `total` is cut into `parts` that differ by at most one.
std::int64_t cut(std::int64_t total, std::int64_t parts, std::int64_t index) {
  return (total / parts * index) + (total % parts * index / parts);
}

struct Division {
  std::int64_t tasks;
  int threads;
  std::int64_t units;
};

Division divide(std::int64_t tasks, std::int64_t work, int team_size) {
  const std::int64_t threads = std::min<std::int64_t>(most_threads(tasks, work), team_size);
  if (threads <= 1) return {tasks, 1, 1};
  const std::int64_t units_each =
      std::clamp<std::int64_t>(work / threads / kLeastWorkForAUnit, 1, kMostUnitsInAShare);
  return {tasks, static_cast<int>(threads), std::min(tasks, threads * units_each)};
}

Division divide(const Step& step, const std::int64_t* values, int team_size) {
  return divide(values[step.tasks], values[step.work], team_size);
}

struct Units {
  std::int64_t begin;
  std::int64_t end;
};

// Takes a third of what is left of `whole`: few claims, and small ones towards the end.
std::optional<Units> claim(Share& share, std::uint32_t step, Units whole, bool from_front) {
  Share::Left seen = share.left.load(std::memory_order_relaxed);
  while (seen.step <= step) {
    Share::Left next = seen.step == step ? seen : Share::Left{step};
    const Units left = {whole.begin + next.taken_from_front, whole.end - next.taken_from_back};
    if (left.begin >= left.end) break;
    const std::int64_t count = std::max<std::int64_t>((left.end - left.begin) / 3, 1);
    (from_front ? next.taken_from_front : next.taken_from_back) += count;
    if (share.left.compare_exchange_weak(seen, next, std::memory_order_relaxed)) {
      return from_front ? Units{left.begin, left.begin + count} : Units{left.end - count, left.end};
    }
  }
  return std::nullopt;
}

std::int64_t divisible_work(std::span<const Step> steps, const std::int64_t* values) {
  std::int64_t work = 0;
  for (const Step& step : steps) {
    if (divide(step, values, 2).threads > 1) work += std::min(values[step.work], kPlentyOfWork);
  }
  return work;
}

int count_strands(std::span<const Step> steps) {
  return steps.empty() ? 1 : std::ranges::max_element(steps, {}, &Step::strand)->strand + 1;
}

// Of one strand.
struct Progress {
  alignas(128) std::atomic<std::int64_t> units_done = 0;  // Of all steps so far.
  std::atomic<const Step*> failed_step = nullptr;
  std::int32_t fault = 0;  // Written by whoever sets `failed_step`.
};

// One thread's way through the steps. Its functions return false once any thread has met a fault.
class Member {
 public:
  // The threads from `first` on take this strand, and this is the `number`th of them.
  struct Seat {
    int strand;
    int first;
    int number;
    int team_size;
  };

  Member(const Call& call, Progress& progress, Seat seat)
      : progress_(progress),
        call_(call),
        strand_(seat.strand),
        first_(seat.first),
        number_(seat.number),
        team_size_(seat.team_size) {}

  void run() {
    for (std::int64_t round = 0; round < call_.rounds; ++round) {
      is_reversed_ = round % 2 == 1;
      parameters_ = call_.parameters + (round * call_.parameter_count);
      for (std::size_t i = 0; i < call_.steps.size(); i += group_.size()) {
        group_ = group_at(i);
        ++groups_begun_;
        if ((group_[0].strand == strand_ || strand_ == kAllStrands) && !run_group()) return;
        for (const Step& step : group_) buffers_ += step.buffers.size();
      }
    }
    if (listener_ != nullptr) (*listener_)(call_.steps.size());
  }

 private:
  // A listener could not tell steps apart that run side by side, so for it they run in turn.
  std::span<const Step> group_at(std::size_t first) const {
    std::size_t end = first + 1;
    const auto is_linked = [&](const Step& step) {
      return step.link == Step::Link::Chained ||
             (step.link == Step::Link::Beside && call_.listener == nullptr &&
              end - first < kLargestGroup);
    };
    while (end < call_.steps.size() && is_linked(call_.steps[end])) ++end;
    return call_.steps.subspan(first, end - first);
  }

  bool run_group() {
    if (listener_ != nullptr) (*listener_)(group_.data() - call_.steps.data());
    if (group_.size() > 1 && group_[1].link == Step::Link::Beside) return run_side_by_side();
    const Division division = divide(call_.values[group_[0].tasks], work_of(group_), team_size_);
    const auto [tasks, threads, units] = division;
    if (threads == 1) return tasks <= 0 || run_alone([&] { return run_tasks(0, tasks); });
    const auto share_of = [&](int owner) {
      return Units{cut(division.units, division.threads, owner),
                   cut(division.units, division.threads, owner + 1)};
    };
    return run_together(threads, units, share_of, [&](int owner, Units claimed) {
      const Units whole = share_of(owner);
      const std::int64_t mirror = whole.begin + whole.end;
      const Units own =
          is_reversed_ ? Units{mirror - claimed.end, mirror - claimed.begin} : claimed;
      return run_tasks(cut(division.tasks, division.units, own.begin),
                       cut(division.tasks, division.units, own.end));
    });
  }

  // A share is its part of each step in turn. Units that do not divide evenly go round the threads.
  bool run_side_by_side() {
    std::array<Division, kLargestGroup> divisions;
    std::int64_t units = 0;
    for (std::size_t i = 0; i < group_.size(); ++i) {
      divisions.at(i) = divide(group_[i], call_.values, team_size_);
      if (divisions[i].tasks <= 0) divisions[i].units = 0;
      units += divisions[i].units;
    }
    const auto threads =
        static_cast<int>(std::min<std::int64_t>(most_threads(units, work_of(group_)), team_size_));
    const auto for_each_part = [&](int owner, const auto& visit) {
      void* const* buffers = buffers_;
      for (std::size_t i = 0; i < group_.size(); buffers += group_[i++].buffers.size()) {
        const std::int64_t own = divisions[i].units;
        const std::int64_t extra = own % threads;
        const auto start = [&](int seat) {
          return (own / threads * seat) + std::min<std::int64_t>(seat, extra);
        };
        if (!visit(i, buffers, Units{start(owner), start(owner + 1)})) return false;
        owner = static_cast<int>((owner + threads - extra) % threads);
      }
      return true;
    };
    const auto share_of = [&](int owner) {
      Units whole{0, 0};
      for_each_part(owner, [&](std::size_t, void* const*, Units part) {
        whole.end += part.end - part.begin;
        return true;
      });
      return whole;
    };
    const auto run_units = [&](int owner, Units claimed) {
      return for_each_part(owner, [&](std::size_t i, void* const* buffers, Units part) {
        const std::int64_t begin = part.begin + std::max<std::int64_t>(claimed.begin, 0);
        const std::int64_t end = std::min(part.begin + claimed.end, part.end);
        claimed = {claimed.begin - (part.end - part.begin), claimed.end - (part.end - part.begin)};
        const Division& own = divisions[i];
        return begin >= end || run_kernel(group_[i], buffers, cut(own.tasks, own.units, begin),
                                          cut(own.tasks, own.units, end));
      });
    };
    if (threads == 1) return run_alone([&] { return run_units(0, {0, units}); });
    return run_together(threads, units, share_of, run_units);
  }

  std::int64_t work_of(std::span<const Step> steps) const {
    std::int64_t work = 0;
    for (const Step& step : steps) work += std::min(call_.values[step.work], kPlentyOfWork);
    return work;
  }

  // Member 0 does a run of such steps without a word to the others.
  bool run_alone(const auto& run_all) {
    follows_lone_steps_ = true;
    return number_ != 0 || run_all();
  }

  bool run_together(int threads, std::int64_t units, const auto& share_of, const auto& run_units) {
    if (std::exchange(follows_lone_steps_, false) && !finish(1, number_ == 0 ? 1 : 0)) return false;
    std::int64_t done = 0;
    for (int visit = 0; number_ < threads && visit < std::min(threads, kMostSharesToVisit);
         ++visit) {
      const int owner = (number_ + visit) % threads;
      const Units whole = share_of(owner);
      Share& share = call_.shares[first_ + owner];
      while (const auto claimed = claim(share, groups_begun_, whole, visit == 0)) {
        if (!run_units(owner, *claimed)) return false;
        done += claimed->end - claimed->begin;
      }
    }
    return finish(units, done);
  }

  bool run_tasks(std::int64_t begin, std::int64_t end) {
    if (group_.size() > 1) return run_bands(begin, end);
    const Step& step = group_[0];
    if (!is_reversed_ || call_.values[step.work] < kLeastWorkForAUnit)
      return run_kernel(step, buffers_, begin, end);
    const std::int64_t count = end - begin;
    const std::int64_t pieces = std::min(count, kMostReversedPieces);
    for (std::int64_t piece = pieces; piece-- > 0;) {
      if (!run_kernel(step, buffers_, begin + cut(count, pieces, piece),
                      begin + cut(count, pieces, piece + 1))) {
        return false;
      }
    }
    return true;
  }

  bool run_bands(std::int64_t begin, std::int64_t end) {
    for (std::int64_t band = begin; band < end; ++band) {
      void* const* buffers = buffers_;
      for (const Step& step : group_) {
        if (listener_ != nullptr) (*listener_)(&step - call_.steps.data());
        if (!run_kernel(step, buffers, band, band + 1)) return false;
        buffers += step.buffers.size();
      }
    }
    return true;
  }

  bool run_kernel(const Step& step, void* const* buffers, std::int64_t begin, std::int64_t end) {
    std::int32_t fault = 0;
    step.function(buffers, parameters_, begin, end,
                  call_.scratch + ((first_ + number_) * call_.scratch_stride), &fault);
    if (fault == 0) return true;
    const Step* none = nullptr;
    if (progress_.failed_step.compare_exchange_strong(none, &step)) progress_.fault = fault;
    return false;
  }

  // Reports this thread's part of `units`, and waits for the rest. Units that met a fault are never
  // reported, so nobody gets past their step.
  bool finish(std::int64_t units, std::int64_t own_part) {
    units_due_ += units;
    if (own_part > 0) progress_.units_done.fetch_add(own_part, std::memory_order_release);
    int spins = 0;
    while (progress_.units_done.load(std::memory_order_acquire) < units_due_) {
      if (progress_.failed_step.load(std::memory_order_relaxed) != nullptr) return false;
      if (spins < kSpinsBeforeYielding) {
        ++spins;
        relax();
      } else {
        sched_yield();
      }
    }
    return true;
  }

  Progress& progress_;
  const Call& call_;
  int strand_;
  int first_;
  int number_;
  int team_size_;
  const StepListener* listener_ = first_ + number_ == 0 ? call_.listener : nullptr;
  std::span<const Step> group_;  // One step, or several that are linked.
  void* const* buffers_ = call_.buffers;
  const std::int64_t* parameters_ = nullptr;
  // Every other round takes its tasks last to first, and so starts on weights that are in the
  // cache.
  bool is_reversed_ = false;
  std::uint32_t groups_begun_ = 0;
  std::int64_t units_due_ = 0;
  bool follows_lone_steps_ = false;
};

void throw_any_fault(const Progress& progress) {
  const Step* const failed = progress.failed_step;
  if (failed == nullptr) return;
  if (progress.fault == kOutOfMemory)
    throw Error(ErrorKind::OutOfMemory, failed->name + " is out of memory");
  if (progress.fault < 1 || progress.fault > std::ssize(failed->faults)) {
    throw Error(ErrorKind::Internal, "kernel " + failed->name + " reported an unknown fault");
  }
  const Fault& fault = failed->faults[progress.fault - 1];
  throw Error(fault.kind, fault.message);
}

void run_as_one(const Call& call) {
  struct Shared {
    const Call& call;
    Progress progress;
  } shared{call};
  const auto take_part = [](void* untyped, int number, int team_size) {
    auto& [call, progress] = *static_cast<Shared*>(untyped);
    Member(call, progress, {kAllStrands, 0, number, team_size}).run();
  };
  run_team(static_cast<int>(call.shares.size()), take_part, &shared);
  throw_any_fault(shared.progress);
}

// Each strand gets an equal part of the team, if its own work is worth more than one thread.
void run_in_strands(const Call& call, int count) {
  struct Shared {
    const Call& call;
    std::vector<Progress> strands;
    bool is_shared_further;
  } shared{call, std::vector<Progress>(count),
           divisible_work(call.steps, call.values) >= count * kLeastWorkForATeam};
  const auto take_part = [](void* untyped, int number, int team_size) {
    auto& [call, strands, is_shared_further] = *static_cast<Shared*>(untyped);
    const int count = static_cast<int>(strands.size());
    const int each = is_shared_further ? std::max(team_size / count, 1) : 1;
    const int group = number / each;
    for (int strand = group; strand < count; strand += team_size / each) {
      Member(call, strands[strand], {strand, group * each, number % each, each}).run();
    }
  };
  run_team(static_cast<int>(call.shares.size()), take_part, &shared);
  for (const Progress& progress : shared.strands) throw_any_fault(progress);
}

}  // namespace

std::int64_t most_threads(std::int64_t tasks, std::int64_t work) {
  return std::max<std::int64_t>(std::min(tasks, work / kLeastWorkForAThread), 1);
}

bool is_worth_a_team(std::span<const Step> steps, const std::int64_t* values) {
  std::int64_t missing = kLeastWorkForATeam;
  for (const Step& step : steps) {
    if (divide(step, values, 2).threads > 1) missing -= values[step.work];
    if (missing <= 0) return true;
  }
  return false;
}

bool is_worth_a_team(const Call& call) {
  if (call.rounds == 1 || count_strands(call.steps) == 1)
    return is_worth_a_team(call.steps, call.values);
  std::int64_t work = 0;
  for (const Step& step : call.steps) work += std::min(call.values[step.work], kLeastWorkForATeam);
  return work * call.rounds >= 2 * kLeastWorkForATeam;
}

void run_steps(const Call& call) {
  for (Share& share : call.shares) share.left.store({}, std::memory_order_relaxed);
  const int strands = call.rounds > 1 ? count_strands(call.steps) : 1;
  strands > 1 ? run_in_strands(call, strands) : run_as_one(call);
}

}  // namespace firesteel::runtime
