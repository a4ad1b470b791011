#include "compiler/place_buffers.h"

#include <map>

#include "passes/memory/in_place.h"
#include "passes/memory/strands.h"
#include "runtime/plan/allocation.h"

namespace firesteel {
namespace {

using loop::Buffer;
using runtime::Place;

struct Lifetimes {
  std::vector<loop::Lifetime> all;
  std::vector<int> of_buffer;  // -1 for one that is not in the arena.
};

// The first and the last step of the group that each kernel is in. Its kernels run at the same
// time.
std::vector<std::pair<int, int>> find_groups(std::span<const loop::Kernel> kernels) {
  std::vector<std::pair<int, int>> groups;
  for (int first = 0, end = 0; first < std::ssize(kernels); first = end) {
    for (++end; end < std::ssize(kernels) && kernels[end].link != loop::Link::After;) ++end;
    groups.resize(end, {first, end - 1});
  }
  return groups;
}

// A result that is written over an operand carries that one's lifetime on.
Lifetimes find_lifetimes(const loop::Program& program,
                         std::span<const loop::Signature> signatures) {
  std::vector<int> last_step(program.buffers.size(), -1);
  for (int step = 0; step < std::ssize(signatures); ++step) {
    for (const int id : signatures[step].buffers) last_step[id] = step;
  }
  const std::vector<std::pair<int, int>> groups = find_groups(program.kernels);
  const auto is_used_in_company = [&](int id, int step) {
    return std::ranges::any_of(
        signatures.first(step).subspan(groups[step].first),
        [&](const loop::Signature& other) { return std::ranges::count(other.buffers, id) != 0; });
  };
  Lifetimes found{{}, std::vector<int>(program.buffers.size(), -1)};
  std::vector<int>& of_buffer = found.of_buffer;
  for (int step = 0; step < std::ssize(signatures); ++step) {
    for (const auto [written, read] : possible_overwrites(program.kernels[step], program)) {
      if (of_buffer[written] >= 0 || of_buffer[read] < 0 || last_step[read] != step ||
          is_used_in_company(read, step)) {
        continue;
      }
      of_buffer[written] = of_buffer[read];
      found.all[of_buffer[read]].last_step = last_step[written];
      last_step[read] = -1;  // It has one heir.
    }
    for (const int id : signatures[step].buffers) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.kind != Buffer::Kind::Temporary || of_buffer[id] >= 0) continue;
      of_buffer[id] = static_cast<int>(found.all.size());
      found.all.push_back({buffer.elements * byte_size(buffer.dtype), step, last_step[id]});
    }
  }
  for (loop::Lifetime& own : found.all) {
    own = {own.bytes, groups[own.first_step].first, groups[own.last_step].second};
  }
  return found;
}

// Strands run at the same time, so their temporaries last for the whole body.
void keep_strands_apart(std::vector<loop::Lifetime>& lifetimes, const loop::Program& program) {
  for (const auto& [first, of_kernel] : find_strands(program)) {
    const int last = first + static_cast<int>(of_kernel.size()) - 1;
    for (loop::Lifetime& own : lifetimes) {
      if (own.first_step >= first && own.last_step <= last) own = {own.bytes, first, last};
    }
  }
}

// From the first element to the end of the last.
Size bytes_of(const Type& type, const Shape& strides) {
  Size elements = 1;
  for (int axis = 0; axis < type.rank(); ++axis)
    elements = elements + (type.shape[axis] - 1) * strides[axis];
  return max(elements, 0) * has_elements(type.shape) * byte_size(type.dtype);
}

}  // namespace

BufferPlaces::BufferPlaces(const Graph& graph, const loop::Program& program,
                           std::span<const loop::Signature> signatures, FormulaWriter& formulas,
                           runtime::Plan& plan)
    : program_(program), formulas_(formulas) {
  auto [lifetimes, lifetime_of] = find_lifetimes(program, signatures);
  keep_strands_apart(lifetimes, program);
  const std::vector<Start> temporaries = place_temporaries(lifetimes, graph.parameter_count, plan);

  std::vector<Place> outputs;
  for (const Output& output : graph.outputs) {
    const auto argument = static_cast<int>(graph.inputs.size() + outputs.size());
    if (!is_sized_by_run(graph, output)) {
      outputs.push_back({Place::Kind::Argument, argument});
      continue;
    }
    outputs.push_back({Place::Kind::Block, static_cast<int>(plan.blocks.size())});
    plan.blocks.push_back(
        {.bytes = formulas.add(bytes_of(graph.nodes[output.node].type, output.strides)),
         .argument = argument});
  }

  for (const Buffer& buffer : program.buffers) {
    Start start{{Place::Kind::Argument, buffer.index}};
    if (buffer.kind == Buffer::Kind::Output) {
      start = {outputs[buffer.index]};
    } else if (buffer.kind == Buffer::Kind::Literal) {
      start = {{Place::Kind::Literal, static_cast<int>(plan.literals.size())}};
      plan.literals.push_back(buffer.data);
    } else if (buffer.kind == Buffer::Kind::Part) {
      start = starts_[buffer.index];
      start.shift = start.shift + buffer.start * byte_size(buffer.dtype);
    } else if (const int lifetime = lifetime_of[starts_.size()]; lifetime >= 0) {
      start = temporaries[lifetime];
    }
    starts_.push_back(start);
  }
}

std::vector<BufferPlaces::Start> BufferPlaces::place_temporaries(
    std::span<const loop::Lifetime> lifetimes, int first_found, runtime::Plan& plan) {
  // A control step is a stretch of its own.
  std::vector<int> stretch_of;
  int stretch = 0;
  for (const loop::Kernel& kernel : program_.kernels) {
    const int steps_apart = std::holds_alternative<loop::Control>(kernel.form) ? 1 : 0;
    stretch_of.push_back(stretch + steps_apart);
    stretch += 2 * steps_apart;
  }
  constexpr int kArena = -1;
  std::map<int, std::vector<std::size_t>> groups = {{kArena, {}}};
  for (std::size_t i = 0; i < lifetimes.size(); ++i) {
    const auto& [bytes, first, last] = lifetimes[i];
    const int group = stretch_of[first] == stretch_of[last] ? stretch_of[first]
                                                            : stretch + 1 + static_cast<int>(i);
    groups[stretch > 0 && is_found(bytes, first_found) ? group : kArena].push_back(i);
  }

  std::vector<Start> starts(lifetimes.size());
  for (const auto& [group, members] : groups) {
    std::vector<loop::Lifetime> own;
    int last_step = 0;
    for (const std::size_t i : members)
      last_step = std::max(last_step, own.emplace_back(lifetimes[i]).last_step);
    const loop::ArenaPlan arena = loop::plan_arena(own, runtime::Allocation::kAlignment);
    const Place block{Place::Kind::Block, static_cast<int>(plan.blocks.size())};
    if (group == kArena) {
      plan.arena_bytes = formulas_.add(arena.bytes);
    } else {
      plan.blocks.push_back({formulas_.add(arena.bytes), last_step});
    }
    for (std::size_t k = 0; k < members.size(); ++k) {
      starts[members[k]] = group == kArena
                               ? Start{{Place::Kind::Arena, formulas_.add(arena.offsets[k])}}
                               : Start{block, arena.offsets[k]};
    }
  }
  return starts;
}

Place BufferPlaces::at(int buffer, const Size& element) {
  Place place = starts_[buffer].place;
  const Size shift = starts_[buffer].shift + element * byte_size(program_.buffers[buffer].dtype);
  if (shift != 0) place.shift = formulas_.add(shift);
  return place;
}

}  // namespace firesteel
