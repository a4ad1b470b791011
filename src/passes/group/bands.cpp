#include "passes/group/bands.h"

#include <algorithm>

#include "ir/size/atom.h"
#include "passes/group/outside_control.h"

namespace firesteel::loop {

RowsOfProgram::RowsOfProgram(const Program& program) {
  for (const Buffer& buffer : program.buffers) uses.push_back({.buffer = buffer});
  const std::vector<bool> is_outermost = outside_control(program.kernels);
  for (const Kernel& kernel : program.kernels) {
    const auto position = static_cast<int>(rows.size());
    rows.push_back(is_outermost[position] ? rows_of(kernel, program) : std::nullopt);
    for (const int id : signature_of(kernel).buffers) {
      if (uses[id].first < 0) uses[id].first = position;
      uses[id].last = position;
    }
    for_each_root(kernel, [&](const TermRef& root, bool is_place) {
      if (is_place) ++uses[root->id].writers;
    });
  }
}

bool RowsOfProgram::is_filled_by_rows(int buffer, int writer) const {
  const std::optional<Reach>& reach = at(writer).writes.at(buffer);
  const Uses& own = uses[buffer];
  return reach && own.writers == 1 && own.first == writer && reach->low >= 0 &&
         reach->high < reach->stride && own.buffer.elements == reach->stride * at(writer).count();
}

bool RowsOfProgram::stays_within(int buffer, int writer, int last) const {
  return uses[buffer].buffer.kind == Buffer::Kind::Temporary && uses[buffer].last <= last &&
         is_filled_by_rows(buffer, writer);
}

std::optional<Window> BandPlanner::need_of(int reader, int buffer, std::int64_t stride) const {
  const Rows& rows = all_.at(reader);
  const std::optional<Reach>& reach = rows.reads.at(buffer);
  const Window& window = windows_[last_ - reader];
  if (!reach || reach->stride == 0 || reach->stride * window.step % stride != 0)
    return std::nullopt;
  // A window that is moved inwards must find its operand's at the same end.
  const Size end = (rows.count() - 1) * reach->stride + reach->high + 1;
  if (!window.is_plain() &&
      (reach->low >= stride || !provably_less(all_.uses[buffer].buffer.elements - stride, end))) {
    return std::nullopt;
  }
  const std::int64_t first = floor_divide((window.first * reach->stride) + reach->low, stride);
  const std::int64_t last =
      floor_divide(((window.first + window.length - 1) * reach->stride) + reach->high, stride);
  return Window{reach->stride * window.step / stride, first, last + 1 - first};
}

std::optional<Window> BandPlanner::window_for(int position) const {
  const Rows& rows = all_.at(position);
  std::optional<Window> needed;
  bool is_read_later = false;
  for (const auto& [id, reach] : rows.writes) {
    is_read_later = is_read_later || !all_.stays_within(id, position, last_);
    for (int reader = position + 1; reader <= std::min(all_.uses[id].last, last_); ++reader) {
      if (!all_.at(reader).reads.contains(id)) continue;
      if (!reach || !all_.is_filled_by_rows(id, position)) return std::nullopt;
      const std::optional<Window> own = need_of(reader, id, reach->stride);
      if (!own || (needed && needed->step != own->step)) return std::nullopt;
      const Window other = needed.value_or(*own);
      const std::int64_t first = std::min(own->first, other.first);
      needed = {own->step, first,
                std::max(own->first + own->length, other.first + other.length) - first};
    }
  }
  if (!needed && position != last_) return std::nullopt;
  if (needed && !is_read_later && !rows.may_fault) {
    return provably_at_most(needed->length, rows.count()) ? needed : std::nullopt;
  }
  // Every row must then be computed, and only once.
  const Size step = rows.count() / bands_;
  if (!step.is_constant() || step * bands_ != rows.count()) return std::nullopt;
  const Window plain{step.constant(), 0, step.constant()};
  const bool is_covered = !needed || (needed->step == plain.step && needed->first >= 0 &&
                                      needed->first + needed->length <= plain.length);
  return is_covered ? std::optional(plain) : std::nullopt;
}

ChainFacts::Stage BandPlanner::describe(int position, const Window& window) const {
  const Rows& rows = all_.at(position);
  const auto bytes_of = [&](int id) {
    const Buffer& buffer = all_.uses[id].buffer;
    return static_cast<double>(buffer.elements.hint()) * byte_size(buffer.dtype);
  };
  ChainFacts::Stage stage{
      &rows.kernel, static_cast<double>(window.length) / static_cast<double>(rows.count().hint())};
  for (const auto& [id, reach] : rows.reads) {
    if (reach && reach->stride == 0) stage.shared_bytes += bytes_of(id);
  }
  for (const auto& [id, reach] : rows.writes) {
    if (all_.stays_within(id, position, last_)) stage.kept_bytes += bytes_of(id);
  }
  return stage;
}

bool BandPlanner::take_in_another() {
  const int position = last_ - static_cast<int>(windows_.size());
  if (position < 0 || !all_.rows[position]) return false;
  const Rows& rows = all_.at(position);
  // Another band may be further along, and would change the buffer under this one.
  const auto is_written_later = [&](const auto& entry) { return written_.contains(entry.first); };
  if (std::ranges::any_of(rows.reads, is_written_later) ||
      std::ranges::any_of(rows.writes, is_written_later)) {
    return false;
  }
  const std::optional<Window> window = window_for(position);
  if (!window) return false;
  for (const auto& [id, reach] : rows.writes) {
    // A fault in an earlier kernel must leave the caller's tensors as they were.
    if (all_.uses[id].buffer.kind == Buffer::Kind::Input) return false;
    written_.insert(id);
  }
  windows_.push_back(*window);
  facts_.stages.push_back(describe(position, *window));
  return true;
}

}  // namespace firesteel::loop
