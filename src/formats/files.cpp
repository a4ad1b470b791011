#include "formats/files.h"

#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/zip.h"
#include "support/message.h"

namespace firesteel::io {
namespace {

constexpr std::string_view kNpyEnding = ".npy";

std::vector<NamedTensor> read_npz(const Source& source) {
  std::vector<NamedTensor> tensors;
  for (const ZipEntry& entry : read_zip_directory(source)) {
    if (!entry.name.ends_with(kNpyEnding)) {
      refuse("it is not an .npz file, as it holds ", entry.name, ". If torch.save wrote it, it is ",
             "a pickle, which is never read; use numpy.save(path, tensor.numpy())");
    }
    tensors.push_back(
        {entry.name.substr(0, entry.name.size() - kNpyEnding.size()),
         about_file(entry.name, [&] { return read_npy(read_zip_entry(source, entry)); })});
  }
  return tensors;
}

}  // namespace

std::optional<Format> format_of_path(std::string_view path) {
  if (path.ends_with(kNpyEnding)) return Format::Npy;
  if (path.ends_with(".npz")) return Format::Npz;
  if (path.ends_with(".safetensors")) return Format::Safetensors;
  return std::nullopt;
}

std::vector<NamedTensor> read_tensors(const Source& source) {
  const std::string_view bytes = source.bytes();
  if (is_npy(bytes)) return {{"", read_npy(source)}};
  if (is_zip(bytes)) return read_npz(source);
  if (bytes.size() <= sizeof(std::uint64_t) || bytes[sizeof(std::uint64_t)] != '{') {
    refuse(bytes.empty() ? "it is empty" : "it is not a .npy, .npz or .safetensors file",
           ". Write the array with numpy.save");
  }
  std::vector<NamedTensor> tensors;
  for (const SafetensorsEntry& entry : read_safetensors(source).entries) {
    tensors.push_back({entry.name, entry.tensor()});
  }
  return tensors;
}

void write_tensors(OutputFile& file, Format format, std::span<const NamedTensor> tensors) {
  if (format == Format::Npz) {
    ZipWriter archive(file);
    for (const auto& [name, tensor] : tensors) {
      archive.add(concatenate(name, kNpyEnding), npy_header(tensor), bytes_of(tensor));
    }
    archive.finish();
    return;
  }
  if (format == Format::Npy) {
    if (tensors.size() != 1) refuse("a .npy file holds one tensor, not ", tensors.size());
    file.write(npy_header(tensors[0].tensor));
  } else {
    Safetensors contents;
    for (const auto& [name, tensor] : tensors) {
      contents.entries.push_back({name, tensor.dtype(), tensor.shape()});
    }
    file.write(safetensors_header(contents));
  }
  for (const NamedTensor& named : tensors) file.write(bytes_of(named.tensor));
}

}  // namespace firesteel::io
