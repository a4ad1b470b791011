#include <algorithm>

#include "firesteel/safetensors.h"
#include "formats/output_file.h"
#include "formats/safetensors.h"
#include "frontends/cpp/session.h"
#include "support/message.h"

namespace firesteel {

std::map<std::string, Tensor> load_safetensors(const std::string& path) {
  return io::about_file(path, [&] {
    const io::Source source = io::Source::open(path);
    std::map<std::string, Tensor> tensors;
    for (const io::SafetensorsEntry& entry : io::read_safetensors(source).entries) {
      tensors[entry.name] = io::copy_of(entry.tensor());
    }
    return tensors;
  });
}

std::map<std::string, std::string> load_safetensors_metadata(const std::string& path) {
  return io::about_file(path,
                        [&] { return io::read_safetensors(io::Source::open(path)).metadata; });
}

void save_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                      const std::map<std::string, std::string>& metadata, Here here) {
  if (tensors.contains("__metadata__")) {
    io::refuse(path, ": the format keeps the name __metadata__ for itself");
  }
  io::Safetensors contents{.metadata = metadata};
  for (const auto& [name, tensor] : tensors) {
    contents.entries.push_back({name, tensor.dtype(), tensor.shape()});
  }
  // The widest come first, so that each is aligned.
  std::ranges::sort(contents.entries, {}, [](const io::SafetensorsEntry& entry) {
    return std::pair(-byte_size(entry.dtype), std::string_view(entry.name));
  });
  io::OutputFile file(path);
  file.write(io::safetensors_header(contents));
  for (const io::SafetensorsEntry& entry : contents.entries) {
    const Tensor elements = cpp::read_elements(tensors.at(entry.name), "save_safetensors", here);
    const cpp::Unwatched unwatched;
    file.write(io::bytes_of(elements));
  }
  file.commit();
}

}  // namespace firesteel
