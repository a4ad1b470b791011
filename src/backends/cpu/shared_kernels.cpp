#include "backends/cpu/shared_kernels.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "backends/vector_ir/builder.h"

namespace firesteel::cpu {
namespace {

using Parameters = std::map<int, Size>;  // By their ids.
using vector_ir::Register;

// The parameters of runtime::KernelFunction, but for the tasks, which a call hands on by itself.
constexpr int kBuffers = 0;
constexpr int kParameters = 1;
constexpr int kScratch = 4;
constexpr int kFault = 5;

// Scratch memory keeps its alignment behind a multiple of so many words.
constexpr std::int64_t kWordsInALine = 8;

Size with_parameters(const Size& size, const Parameters& replacements) {
  return substitute(size, [&](const Atom& symbol) -> std::optional<Size> {
    if (symbol.kind != Atom::Kind::Parameter) return std::nullopt;
    return replacements.at(symbol.id);
  });
}

// Numbers the identity's parameters by their order, and returns them as they were. Their ranges
// join it, since the code may rest on those.
Parameters make_anonymous(loop::Identity& identity, int parameter_count) {
  Parameters found;
  std::set<std::pair<int, std::uint64_t>> counters;
  Shape bounds_of_counters;
  const std::function<void(const Atom&)> note = [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::Parameter && !found.contains(atom.id)) {
      found[atom.id] = Size::parameter(atom.id, atom.range, atom.hint);
    }
    if (atom.kind == Atom::Kind::Counter && counters.emplace(atom.id, atom.left.hash()).second) {
      bounds_of_counters.push_back(atom.left);
      for_each_atom(atom.left, note);
    }
  };
  for (const Size& size : identity.sizes) for_each_atom(size, note);
  std::ranges::copy(bounds_of_counters, std::back_inserter(identity.sizes));

  // Counters keep the old ones in their bounds, so the new numbers must be none of those.
  Parameters anonymous;
  int next = parameter_count;
  for (const auto& [id, parameter] : found) {
    const Range range = parameter.range();
    anonymous[id] = Size::parameter(next++, range, parameter.hint());
    identity.words.insert(identity.words.end(), {static_cast<std::uint64_t>(range.low),
                                                 static_cast<std::uint64_t>(range.high)});
  }
  for (Size& size : identity.sizes) size = with_parameters(size, anonymous);
  return found;
}

// The original's parameters go at the start of the scratch memory.
SharedKernels::Emitted make_stub(const std::string& symbol, const Launch& original,
                                 const Parameters& replacements, int parameter_count) {
  const std::int64_t words = ceil_divide(parameter_count, kWordsInALine).constant() * kWordsInALine;
  vector_ir::Builder builder;
  const auto argument = [&](int position) {
    return builder.argument(position, {DType::Int64, 1, true});
  };
  const Register table = argument(kScratch);
  for (const auto& [id, own] : replacements) {
    store(offset(table, id), load(offset(argument(kParameters), own.as_atom()->id)));
  }
  builder.call(original.symbol, {},
               std::array{argument(kBuffers), table, offset(table, words), argument(kFault)});
  vector_ir::Function stub = std::move(builder).finish(symbol);
  stub.is_cold = true;
  const auto own = [&](const Size& size) { return with_parameters(size, replacements); };
  return {std::move(stub),
          {symbol, own(original.tasks), own(original.work),
           own(original.scratch_bytes) + (words * byte_size(DType::Int64))}};
}

}  // namespace

SharedKernels::Emitted SharedKernels::find_or_emit(const loop::Kernel& kernel,
                                                   const loop::Program& program,
                                                   const Schedule& schedule,
                                                   const std::string& symbol,
                                                   const std::function<Emitted()>& emit) {
  if (program.parameter_count < 2) return emit();
  loop::Identity identity = identity_of(kernel, program);
  Parameters parameters = make_anonymous(identity, program.parameter_count);
  for (auto [entry, end] = originals_.equal_range(identity); entry != end; ++entry) {
    const Original& original = entry->second;
    if (original.schedule != schedule) continue;
    Parameters replacements;
    auto own = parameters.begin();
    for (const auto& [id, parameter] : original.parameters) replacements[id] = (own++)->second;
    return make_stub(symbol, original.launch, replacements, program.parameter_count);
  }
  Emitted emitted = emit();
  originals_.emplace(std::move(identity),
                     Original{schedule, std::move(parameters), emitted.launch});
  return emitted;
}

}  // namespace firesteel::cpu
