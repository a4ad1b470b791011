#include "runtime/plan/run.h"

#include <algorithm>
#include <string>
#include <utility>

namespace firesteel::runtime {
namespace {

// Far beyond any machine, and low enough that sums over a team cannot overflow unnoticed.
constexpr std::int64_t kMostBytes = std::int64_t{1} << 48;

// Vector instructions, some tens of milliseconds of them.
constexpr std::int64_t kWorkBetweenPolls = std::int64_t{1} << 27;
// Their addresses are found ahead, and should stay in the cache.
constexpr std::int64_t kMostRoundsAtOnce = 128;

// An empty tensor may have no address, which rules out arithmetic on pointers.
void* shifted(void* address, std::int64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + bytes);
}

}  // namespace

std::int64_t padded(std::int64_t bytes) {
  if (bytes < 0 || bytes > kMostBytes) {
    throw Error(ErrorKind::OutOfMemory, "cannot allocate " + std::to_string(bytes) + " bytes");
  }
  constexpr std::int64_t kUnit = 2 * Allocation::kAlignment;
  return (bytes + kUnit - 1) / kUnit * kUnit;
}

inline void* Run::address_of(const Place& place) {
  void* address = nullptr;
  switch (place.kind) {
    case Place::Kind::Argument: address = arguments_[place.index]; break;
    case Place::Kind::Arena: address = arena_ + call_.values[place.index]; break;
    case Place::Kind::Literal:
      address = const_cast<std::byte*>(plan_.literals[place.index]->data());
      break;
    case Place::Kind::Block: address = block(place.index);
  }
  return place.shift >= 0 ? shifted(address, call_.values[place.shift]) : address;
}

void** Run::find_buffers(std::span<const Step> steps, void** buffers) {
  for (const Step& step : steps) {
    for (const Place& place : step.buffers) {
      // Most are as in the last call. Not writing those leaves them in the other cores' caches.
      if (void* const address = address_of(place); *buffers != address) *buffers = address;
      ++buffers;
    }
  }
  return buffers;
}

void Run::straight() {
  find_buffers(call_.steps, workspace_.buffers.data());
  run_steps(call_);
}

void Run::with_controls(std::span<const std::vector<int>> dependents, Exchange& exchange) {
  dependents_ = dependents;
  exchange_ = &exchange;
  exchange.outputs.clear();
  exchange.parameters.assign(call_.parameters, call_.parameters + plan_.formulas.parameter_count);
  exchange.parameters.resize(plan_.formulas.parameter_count + plan_.formulas.found_count, kUnknown);
  call_.parameters = exchange.parameters.data();
  blocks_.resize(plan_.blocks.size());

  const std::size_t end = plan_.steps.size();
  for (std::size_t position = 0; position < end; release_blocks_before(position)) {
    if (plan_.steps[position].control >= 0) {
      position = take_control_step(position);
      continue;
    }
    const std::size_t first = position;
    while (position < end && plan_.steps[position].control < 0) ++position;
    find_buffers(call_.steps.subspan(first, position - first), workspace_.buffers.data());
    run_kernels(call_, first, position);
  }
  if (call_.listener != nullptr) (*call_.listener)(end);
  hand_over_outputs();
}

void Run::run_kernels(Call part, std::size_t first, std::size_t last) {
  part.steps = call_.steps.subspan(first, last - first);
  if (!is_worth_a_team(part)) part.shares = part.shares.first(1);

  for (const Step& step : part.steps) {
    if (step.scratch_bytes >= 0)
      part.scratch_stride = std::max(part.scratch_stride, padded(part.values[step.scratch_bytes]));
  }
  Allocation scratch;
  if (part.scratch_stride > call_.scratch_stride) {
    scratch = take_block(part.scratch_stride * std::ssize(part.shares));
    part.scratch = scratch.data();
  }

  StepListener listener;
  if (call_.listener != nullptr) {
    listener = [&](std::size_t step) {
      if (first + step < last) (*call_.listener)(first + step);
    };
    part.listener = &listener;
  }
  run_steps(part);
  if (scratch.data() != nullptr) workspace_.spare_blocks.push_back(std::move(scratch));
}

bool Run::is_regular_loop(std::size_t start) const {
  const Control& loop = plan_.controls[plan_.steps[start].control];
  const std::vector<int>& varying =
      dependents_[loop.found[0].parameter - plan_.formulas.parameter_count];
  const auto varies = [&](int formula) { return std::ranges::binary_search(varying, formula); };
  for (std::size_t position = start + 1; std::cmp_less(position, loop.target); ++position) {
    const Step& step = plan_.steps[position];
    const bool is_other_control =
        step.control >= 0 &&
        (position > start + 1 || plan_.controls[step.control].action != Control::Action::None);
    const auto has_varying_block = [&](const Place& place) {
      return place.kind == Place::Kind::Block && varies(plan_.blocks[place.index].bytes);
    };
    if (is_other_control || varies(step.tasks) || varies(step.work) || varies(step.scratch_bytes) ||
        std::ranges::any_of(step.buffers, has_varying_block)) {
      return false;
    }
  }
  return plan_.steps[loop.target].buffers.empty();
}

void Run::run_regular_loop(std::size_t start) {
  const Control& loop = plan_.controls[plan_.steps[start].control];
  const auto last = static_cast<std::size_t>(loop.target);
  const int checks = start + 1 < last ? plan_.steps[start + 1].control : -1;
  const std::size_t first = start + (checks >= 0 ? 2 : 1);
  const std::span<const Step> steps = call_.steps.subspan(first, last - first);
  std::size_t buffer_count = 0;
  std::int64_t work = 1;
  for (const Step& step : steps) {
    buffer_count += step.buffers.size();
    work += std::min(call_.values[step.work], kWorkBetweenPolls);
  }
  const std::int64_t count = call_.values[loop.count];
  const std::int64_t most_rounds =
      std::clamp<std::int64_t>(kWorkBetweenPolls / work, 2, kMostRoundsAtOnce);
  std::vector<void*> buffers(buffer_count * most_rounds);
  std::vector<std::int64_t> parameters;
  Call part = call_;
  part.buffers = buffers.data();
  part.parameter_count = exchange_->parameters.size();
  for (std::int64_t done = 0; done < count; done += part.rounds) {
    if (exchange_->poll) exchange_->poll();
    part.rounds = std::min(most_rounds, count - done);
    parameters.clear();
    void** next = buffers.data();
    for (std::int64_t round = done; round < done + part.rounds; ++round) {
      set_parameter(loop.found[0].parameter, round);
      if (checks >= 0) check_requirements(plan_.controls[checks]);
      next = find_buffers(steps, next);
      parameters.insert(parameters.end(), exchange_->parameters.begin(),
                        exchange_->parameters.end());
    }
    part.parameters = parameters.data();
    run_kernels(part, first, last);
  }
}

std::size_t Run::take_control_step(std::size_t position) {
  if (call_.listener != nullptr) (*call_.listener)(position);
  const Step& step = plan_.steps[position];
  const Control& control = plan_.controls[step.control];
  bool jumps = false;
  switch (control.action) {
    case Control::Action::None: break;
    case Control::Action::FindSizes: find_sizes(step, control); break;
    case Control::Action::CallOut: call_out(step, control); break;
    case Control::Action::SkipUnless:
      jumps = *static_cast<const std::uint8_t*>(address_of(step.buffers[0])) == 0;
      break;
    case Control::Action::StartLoop:
      if (is_regular_loop(position)) {
        run_regular_loop(position);
        return control.target + 1;
      }
      exchange_->parameters[control.found[0].parameter] = -1;
      [[fallthrough]];
    case Control::Action::Skip: jumps = true; break;
    case Control::Action::Repeat: jumps = has_another_round(step, control);
  }
  check_requirements(control);
  return jumps ? control.target : position + 1;
}

void Run::check_requirements(const Control& control) const {
  for (const auto& [formula, message] : control.requirements) {
    if (call_.values[formula] == 0) throw Error(ErrorKind::Runtime, message);
  }
}

void Run::set_parameter(int parameter, std::int64_t value) {
  exchange_->parameters[parameter] = value;
  plan_.formulas.update(dependents_[parameter - plan_.formulas.parameter_count],
                        exchange_->parameters, workspace_.values);
}

void Run::find_sizes(const Step& step, const Control& control) {
  const auto* number = static_cast<const std::int64_t*>(address_of(step.buffers[0]));
  for (const auto& [parameter, minimum, maximum] : control.found) {
    const std::int64_t size = *number++;
    const std::int64_t least = std::max(minimum, kUnknown + 1);
    if (size < least || size > maximum) {
      throw Error(ErrorKind::Runtime, control.source + ": a size from the data is " +
                                          std::to_string(size) + ", but must be " +
                                          (size < least ? "at least " + std::to_string(least)
                                                        : "at most " + std::to_string(maximum)));
    }
    exchange_->parameters[parameter] = size;
    if (parameter == control.found.back().parameter) set_parameter(parameter, size);
  }
}

bool Run::has_another_round(const Step& step, const Control& control) {
  const int parameter = control.found[0].parameter;
  const std::int64_t round = exchange_->parameters[parameter] + 1;
  if (round >= call_.values[control.count]) return false;
  if (!step.buffers.empty() && *static_cast<const std::uint8_t*>(address_of(step.buffers[0])) == 0)
    return false;
  if (exchange_->poll) exchange_->poll();
  set_parameter(parameter, round);
  return true;
}

void Run::call_out(const Step& step, const Control& control) {
  const Control::Callee& callee = control.callee;
  if (!exchange_->call_out)
    throw Error(ErrorKind::Unsupported, "nothing here can run " + callee.name);
  const auto values_of = [&](const std::vector<int>& formulas) {
    std::vector<std::int64_t> values;
    values.reserve(formulas.size());
    for (const int formula : formulas) values.push_back(call_.values[formula]);
    return values;
  };
  CallOut call{callee, values_of(callee.arguments)};
  for (int i = 0; i < std::ssize(callee.tensors); ++i) {
    (i < callee.operand_count ? call.operands : call.results)
        .push_back({address_of(step.buffers[i]), callee.tensors[i].dtype,
                    values_of(callee.tensors[i].shape)});
  }
  exchange_->call_out(call);
}

// The smallest spare one that will do. If none does, the largest makes way, so that sizes which
// creep up do not leave a trail.
Allocation Run::take_block(std::int64_t bytes) {
  std::vector<Allocation>& spares = workspace_.spare_blocks;
  std::ranges::sort(spares, {}, &Allocation::bytes);
  const auto fit = std::ranges::lower_bound(spares, bytes, {}, &Allocation::bytes);
  if (fit == spares.end()) {
    if (!spares.empty()) spares.pop_back();
    return Allocation(bytes);
  }
  Allocation taken = std::move(*fit);
  spares.erase(fit);
  return taken;
}

std::byte* Run::block(int index) {
  Allocation& memory = blocks_[index];
  if (memory.data() != nullptr) return memory.data();
  const Block& own = plan_.blocks[index];
  const std::int64_t bytes = padded(call_.values[own.bytes]);
  memory = own.argument >= 0 ? Allocation(bytes) : take_block(bytes);
  if (own.argument < 0) live_blocks_.push_back(index);
  return memory.data();
}

void Run::release_blocks_before(std::size_t position) {
  std::erase_if(live_blocks_, [&](int index) {
    if (std::cmp_greater_equal(plan_.blocks[index].last_step, position)) return false;
    workspace_.spare_blocks.push_back(std::move(blocks_[index]));
    return true;
  });
}

void Run::hand_over_outputs() {
  for (int index = 0; index < std::ssize(plan_.blocks); ++index) {
    const int argument = plan_.blocks[index].argument;
    if (argument < 0) continue;
    block(index);
    exchange_->outputs[argument] = std::move(blocks_[index]);
  }
}

}  // namespace firesteel::runtime
