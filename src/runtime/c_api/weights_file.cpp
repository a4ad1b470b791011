#include "runtime/c_api/weights_file.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "formats/safetensors.h"
#include "support/message.h"

namespace firesteel::runtime {

WeightsLayout lay_out_weights(std::span<const Weight> weights) {
  // The format allows no padding. With the widest dtypes first, every element is aligned.
  std::vector<int> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-byte_size(weights[i].dtype), i); });
  io::Safetensors contents;
  contents.metadata.emplace(kWeightsVersionKey, kWeightsVersion);
  for (const int i : order) {
    contents.entries.push_back({weights[i].name, weights[i].dtype, weights[i].shape});
  }
  return {io::safetensors_header(contents), order};
}

ReadWeight open_weights(const io::Source& file, std::span<const Weight> weights) {
  constexpr std::string_view kRemedy =
      ". Use the file that `firesteel build` wrote with the library";
  const io::Safetensors contents = io::read_safetensors(file);
  const auto version = contents.metadata.find(std::string(kWeightsVersionKey));
  if (version == contents.metadata.end()) {
    io::refuse("its metadata lacks ", kWeightsVersionKey, kRemedy);
  }
  if (version->second != kWeightsVersion) {
    io::refuse("it has version ", version->second,
               " of the weights format, and this library reads ", kWeightsVersion, kRemedy);
  }
  std::map<std::string_view, const io::SafetensorsEntry*> by_name;
  for (const io::SafetensorsEntry& entry : contents.entries) by_name[entry.name] = &entry;
  std::vector<io::SafetensorsEntry> found;
  for (const Weight& weight : weights) {
    const io::SafetensorsEntry* const entry = by_name[weight.name];
    if (entry == nullptr) io::refuse("it lacks the weight '", weight.name, "'", kRemedy);
    if (entry->dtype != weight.dtype || entry->shape != weight.shape) {
      io::refuse("its weight '", weight.name, "' is ", entry->dtype, entry->shape, ", not ",
                 weight.dtype, weight.shape, kRemedy);
    }
    found.push_back(*entry);
  }
  return [entries = std::move(found)](int position) { return entries[position].tensor(); };
}

}  // namespace firesteel::runtime
