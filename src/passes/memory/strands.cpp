#include "passes/memory/strands.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>

#include "ir/loop/print.h"

namespace firesteel::loop {
namespace {

int whole_of(int buffer, const Program& program) {
  while (program.buffers[buffer].kind == Buffer::Kind::Part) buffer = program.buffers[buffer].index;
  return buffer;
}

// For each kernel, the first one that it is tied to.
std::vector<int> components_of(std::span<const Kernel> body, const Program& program) {
  std::map<int, int> writers;
  for (int i = 0; i < std::ssize(body); ++i) {
    for_each_root(body[i], [&](const TermRef& root, bool is_place) {
      if (is_place) writers.try_emplace(whole_of(root->id, program), i);
    });
  }
  std::vector<int> components(body.size());
  std::iota(components.begin(), components.end(), 0);
  for (int i = 0; i < std::ssize(body); ++i) {
    for (const int buffer : signature_of(body[i]).buffers) {
      const auto writer = writers.find(whole_of(buffer, program));
      if (writer == writers.end()) continue;
      const auto [kept, joined] = std::minmax({components[i], components[writer->second]});
      if (kept != joined) std::ranges::replace(components, joined, kept);
    }
  }
  return components;
}

std::optional<std::vector<int>> strands_of(std::span<const Kernel> body, const Program& program) {
  std::vector<int> strands = components_of(body, program);
  std::map<int, std::multiset<std::string>> names;
  for (std::size_t i = 0; i < body.size(); ++i) names[strands[i]].insert(name_of(body[i]));
  const auto differs = [&](const auto& own) { return own.second != names.begin()->second; };
  if (names.size() < 2 || std::ranges::any_of(names, differs)) return std::nullopt;
  for (int& strand : strands)
    strand = static_cast<int>(std::distance(names.begin(), names.find(strand)));
  return strands;
}

}  // namespace

std::vector<Strands> find_strands(const Program& program) {
  std::vector<Strands> found;
  int first = -1;  // Of a body that has had only kernels so far.
  for (int i = 0; i < std::ssize(program.kernels); ++i) {
    const auto* const control = std::get_if<Control>(&program.kernels[i].form);
    if (control == nullptr) continue;
    if (control->action == Control::Action::Next && first >= 0) {
      if (auto strands = strands_of(std::span(program.kernels).subspan(first, i - first), program))
        found.push_back({first, std::move(*strands)});
    }
    const bool starts_body = control->action == Control::Action::Start ||
                             (control->action == Control::Action::Require && first == i);
    first = starts_body ? i + 1 : -1;
  }
  return found;
}

}  // namespace firesteel::loop
