#include "runtime/c_api/weights_file.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string_view>
#include <utility>

#include "formats/safetensors.h"
#include "support/message.h"

namespace firesteel::runtime {
namespace {

// In the file's metadata. The version must change whenever a library could misread the file.
constexpr const char* kVersionKey = "firesteel_weights_version";
constexpr const char* kSchemeKey = "firesteel_quantize";
constexpr std::string_view kVersionOfFloats = "1";
constexpr std::string_view kVersionOfRounded = "2";

constexpr std::string_view kRemedy = ". Use the file that `firesteel build` wrote with the library";

using Entries = std::map<std::string, io::SafetensorsEntry>;

bool is_replaced(int position, const Quantization& quantization) {
  return std::ranges::binary_search(quantization.replaced, position);
}

// Whether it is that of rounded weights.
bool check_version(const io::Metadata& metadata, const std::string& own_scheme) {
  const auto version = metadata.find(kVersionKey);
  if (version == metadata.end()) io::refuse("its metadata lacks ", kVersionKey, kRemedy);
  if (version->second == kVersionOfFloats) return false;
  if (version->second != kVersionOfRounded) {
    io::refuse("it has version ", version->second,
               " of the weights format, and this library reads ", kVersionOfFloats, " and ",
               kVersionOfRounded, kRemedy);
  }
  const auto scheme = metadata.find(kSchemeKey);
  if (scheme == metadata.end() || scheme->second.empty()) {
    io::refuse("it has version 2 of the weights format, but its metadata lacks ", kSchemeKey,
               kRemedy);
  }
  if (scheme->second != own_scheme) {
    io::refuse("it holds ", scheme->second, " weights, and this library takes ",
               own_scheme.empty() ? "only" : own_scheme + " or", " floats", kRemedy);
  }
  return true;
}

const io::SafetensorsEntry& find_weight(const Entries& entries, const Weight& weight) {
  const auto found = entries.find(weight.name);
  if (found == entries.end()) io::refuse("it lacks the weight '", weight.name, "'", kRemedy);
  const io::SafetensorsEntry& entry = found->second;
  if (entry.dtype != weight.dtype || entry.shape != weight.shape) {
    io::refuse("its weight '", weight.name, "' is ", entry.dtype, entry.shape, ", not ",
               weight.dtype, weight.shape, kRemedy);
  }
  return entry;
}

}  // namespace

WeightsLayout lay_out_weights(std::span<const Weight> weights, const Quantization& quantization) {
  std::vector<int> order;
  for (int i = 0; i < std::ssize(weights); ++i) {
    if (!is_replaced(i, quantization)) order.push_back(i);
  }
  // The format allows no padding. With the widest dtypes first, every element is aligned.
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-byte_size(weights[i].dtype), i); });
  io::Safetensors contents;
  const bool is_rounded = quantization.rounded_count > 0;
  contents.metadata.emplace(kVersionKey, is_rounded ? kVersionOfRounded : kVersionOfFloats);
  if (is_rounded) contents.metadata.emplace(kSchemeKey, quantization.scheme);
  for (const int i : order) {
    contents.entries.push_back({weights[i].name, weights[i].dtype, weights[i].shape});
  }
  return {io::safetensors_header(contents), order};
}

ReadWeight open_weights(const io::Source& file, std::span<const Weight> weights,
                        const Quantization& quantization, const Plan& rounding) {
  const io::Safetensors contents = io::read_safetensors(file);
  Entries entries;
  for (const io::SafetensorsEntry& entry : contents.entries) entries.emplace(entry.name, entry);
  const auto is_held = [&](const Weight& weight) { return entries.contains(weight.name); };

  // Retrained floats may come with the metadata of the file that they take the place of.
  const std::span<const Weight> rounded = weights.first(quantization.rounded_count);
  const bool may_be_rounded = check_version(contents.metadata, quantization.scheme);
  const bool is_rounded = std::ranges::any_of(rounded, is_held);
  if (is_rounded && !may_be_rounded) {
    io::refuse("it holds rounded weights, which version 1 of the weights format has not", kRemedy);
  }

  std::map<int, io::SafetensorsEntry> found;
  const int first = is_rounded ? 0 : quantization.rounded_count;
  for (int i = first; i < std::ssize(weights); ++i) {
    if (!is_rounded || !is_replaced(i, quantization)) {
      found.emplace(i - first, find_weight(entries, weights[i]));
    } else if (is_held(weights[i])) {
      io::refuse("it holds the floats of '", weights[i].name, "' beside rounded weights. Save ",
                 "every weight as floats, and none of the rounded tensors");
    }
  }
  ReadWeight read = [found = std::move(found)](int position) {
    return found.at(position).tensor();
  };
  return is_rounded ? read : with_rounded(rounded, rounding, std::move(read), 1);
}

ReadWeight with_rounded(std::span<const Weight> rounded, const Plan& rounding,
                        ReadWeight read_original, int threads) {
  if (rounded.empty()) return read_original;
  const Executable executable({}, {.main = {.argument_count = rounding.argument_count},
                                   .prepare = rounding,
                                   .prepared = std::vector<PreparedValue>(rounded.size())});
  Invocation call(executable);
  const auto tensors = std::make_shared<std::vector<Tensor>>();
  for (const Weight& part : rounded) {
    tensors->push_back(Tensor::empty(part.dtype, part.shape));
    call.prepared()[tensors->size() - 1] = tensors->back().data();
  }
  call.compute_prepared(threads, read_original);
  return [tensors, read_original = std::move(read_original)](int position) {
    const auto count = static_cast<int>(tensors->size());
    return position < count ? std::exchange((*tensors)[position], {})
                            : read_original(position - count);
  };
}

}  // namespace firesteel::runtime
