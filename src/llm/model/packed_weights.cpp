#include "llm/model/packed_weights.h"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>

#include "compiler/disk_cache.h"
#include "formats/output_file.h"
#include "llm/model/manifest.h"
#include "support/message.h"

namespace firesteel::llm {
namespace {

constexpr std::size_t kNameLength = 24;

bool is_older(const std::string& path, const std::string& other) {
  std::error_code ignored;  // A missing file counts as the oldest.
  return std::filesystem::last_write_time(path, ignored) <
         std::filesystem::last_write_time(other, ignored);
}

}  // namespace

PackedWeights::PackedWeights(const std::string& folder, const std::string& cpu,
                             const std::string& weights_digest,
                             std::span<const runtime::Executable* const> executables,
                             std::span<runtime::Invocation> calls, int threads) {
  open_weights(folder + kWeightsFile);
  std::vector<std::vector<Piece>> pieces;
  for (std::size_t i = 0; i < calls.size(); ++i) pieces.push_back(place(*executables[i], calls[i]));
  const auto point_to = [&](const void* start) {
    for (const std::vector<Piece>& own : pieces) {
      for (const Piece& piece : own) {
        *piece.address = const_cast<char*>(static_cast<const char*>(start)) + piece.offset;
      }
    }
  };

  std::string identity = weights_digest;
  for (const auto& [recipe, offset] : offsets_)
    identity += io::concatenate(offset, " ", recipe, "\n");
  key_ = digest(identity);
  const std::string path = folder + kPackedFolder + "/" + cpu + "-" + key_.substr(0, kNameLength);
  // The digest tells another export, and the time tells weights that were edited since.
  if (is_older(path, weights_path_) || !map_file(path)) {
    memory_ = runtime::Allocation(bytes_);
    point_to(memory_.data());
    for (std::size_t i = 0; i < calls.size(); ++i) {
      pack(*executables[i], calls[i], pieces[i], threads);
    }
    if (save(path)) map_file(path);
  }
  if (!file_.bytes().empty()) {
    point_to(file_.bytes().data());
    memory_ = {};
  }
  entries_.clear();
  offsets_.clear();
}

void PackedWeights::open_weights(const std::string& path) {
  weights_path_ = path;
  io::about_file(path, [&] {
    for (io::SafetensorsEntry& entry : io::read_safetensors(io::Source::open(path)).entries) {
      entries_.emplace(std::string(entry.name), std::move(entry));
    }
  });
}

const io::SafetensorsEntry& PackedWeights::entry_of(const runtime::Weight& weight) const {
  const auto found = entries_.find(weight.name);
  if (found == entries_.end() || found->second.dtype != weight.dtype ||
      found->second.shape != weight.shape) {
    io::refuse(weights_path_, ": it lacks the weight '", weight.name, "' as ", weight.dtype,
               weight.shape, ". Export the model again");
  }
  return found->second;
}

std::vector<PackedWeights::Piece> PackedWeights::place(const runtime::Executable& executable,
                                                       runtime::Invocation& call) {
  std::vector<Piece> pieces;
  const auto add = [&](void*& address, const std::string& recipe, std::int64_t bytes, int weight) {
    constexpr std::int64_t kUnit = runtime::Allocation::kAlignment;
    const auto [entry, is_new] = offsets_.try_emplace(recipe, bytes_);
    if (is_new) bytes_ += (bytes + kUnit - 1) / kUnit * kUnit;
    pieces.push_back({&address, entry->second, weight, is_new});
  };
  const std::vector<runtime::Weight>& weights = executable.signature().weights;
  const std::vector<int> last = runtime::last_uses(executable.program().plan());
  for (int i = 0; i < std::ssize(weights); ++i) {
    if (last[i] < 0) continue;
    add(call.inputs()[i], weights[i].name, std::ssize(entry_of(weights[i]).data.bytes()), i);
  }
  for (std::size_t i = 0; i < executable.prepared().size(); ++i) {
    const auto& [bytes, sources, recipe] = executable.prepared()[i];
    std::string named = recipe;
    for (const int source : sources) named += " " + entry_of(weights[source]).name;
    add(call.prepared()[i], named, bytes, -1);
  }
  return pieces;
}

void PackedWeights::pack(const runtime::Executable& executable, runtime::Invocation& call,
                         std::span<const Piece> pieces, int threads) const {
  const auto read = [&](int position) {
    return entry_of(executable.signature().weights[position]).tensor();
  };
  bool has_new_values = false;
  for (const Piece& piece : pieces) {
    if (!piece.is_first) continue;
    has_new_values = has_new_values || piece.weight < 0;
    if (piece.weight < 0) continue;
    std::ranges::copy(io::bytes_of(read(piece.weight)), static_cast<char*>(*piece.address));
  }
  if (has_new_values) call.compute_prepared(threads, read);
}

// The key ends the file, so one that is cut short does not count.
bool PackedWeights::map_file(const std::string& path) {
  io::Source file;
  try {
    file = io::Source::open(path);
  } catch (const Error&) {
    return false;
  }
  const std::string_view bytes = file.bytes();
  if (bytes.size() != bytes_ + key_.size()) return false;
  madvise(const_cast<char*>(bytes.data()), bytes.size(), MADV_HUGEPAGE);
  if (!bytes.ends_with(key_)) return false;
  file_ = file;
  return true;
}

bool PackedWeights::save(const std::string& path) const {
  try {
    const std::filesystem::path folder = std::filesystem::path(path).parent_path();
    std::filesystem::create_directory(folder);
    // Another release may have packed for this CPU in another way.
    const std::string_view stem = std::string_view(path).substr(0, path.size() - kNameLength);
    for (const auto& old : std::filesystem::directory_iterator(folder)) {
      const std::string name = old.path();
      if (name.size() == path.size() && name.starts_with(stem)) std::filesystem::remove(name);
    }
    io::OutputFile file(path);
    file.write({reinterpret_cast<const char*>(memory_.data()), static_cast<std::size_t>(bytes_)});
    file.write(key_);
    file.commit();
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace firesteel::llm
