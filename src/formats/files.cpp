#include "formats/files.h"

#include <algorithm>

#include "formats/npy.h"
#include "formats/zip.h"
#include "support/message.h"

namespace firesteel::io {
namespace {

constexpr std::string_view kNpyEnding = ".npy";

using Family = FileKind::Family;

std::vector<NamedTensor> read_npz(const Source& source, const NameFilter& is_wanted) {
  std::vector<NamedTensor> tensors;
  for (const ZipEntry& entry : read_zip_directory(source)) {
    // What an archiver adds is no array.
    if (!entry.name.ends_with(kNpyEnding) || entry.name.starts_with("__MACOSX/")) continue;
    std::string name = entry.name.substr(0, entry.name.size() - kNpyEnding.size());
    if (is_wanted && !is_wanted(name)) continue;
    tensors.push_back({std::move(name), about_file(entry.name, [&] {
                         return read_npy(read_zip_entry(source, entry));
                       })});
  }
  return tensors;
}

std::string_view advice_for_tensors(Family family) {
  switch (family) {
    case Family::Pt2: return "Give the model first, and files of tensors after --input";
    case Family::Pickle: return "Load it in Python, and use numpy.save(path, tensor.numpy())";
    case Family::Packed: return "Unpack it first";
    case Family::LfsPointer: return "Run `git lfs pull`";
    default: return "Write the array with numpy.save";
  }
}

}  // namespace

std::optional<Format> format_of_path(std::string_view path) {
  if (path.ends_with(kNpyEnding)) return Format::Npy;
  if (path.ends_with(".npz")) return Format::Npz;
  if (path.ends_with(".safetensors")) return Format::Safetensors;
  return std::nullopt;
}

FileKind identify_contents(const Source& source) {
  const FileKind kind = identify_file(source.bytes());
  if (kind.family != Family::Zip) return kind;
  const std::vector<ZipEntry> entries = read_zip_directory(source);
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(entries,
                               [&](const ZipEntry& entry) { return entry.name.ends_with(ending); });
  };
  if (has("archive_format") || has("serialized_exported_program.json")) {
    return {Family::Pt2, "an exported program"};
  }
  if (has("constants.pkl")) return {Family::Model, "a TorchScript model"};
  if (has("data.pkl")) {
    return {Family::Pickle, "a torch.save checkpoint (a pickle, which Firesteel never reads)"};
  }
  if (has(".weights.h5")) return {Family::Model, "a Keras model"};
  if (has(kNpyEnding) || entries.empty()) return {Family::Npz, "a NumPy archive"};
  return {Family::Packed, "a zip archive of another kind"};
}

std::vector<NamedTensor> read_tensors(const Source& source, const NameFilter& is_wanted) {
  const FileKind kind = identify_contents(source);
  if (kind.family == Family::Npz) return read_npz(source, is_wanted);
  std::vector<NamedTensor> tensors;
  if (kind.family == Family::Npy) {
    if (!is_wanted || is_wanted("")) tensors.push_back({"", read_npy(source)});
  } else if (kind.family == Family::Safetensors) {
    for (const SafetensorsEntry& entry : read_safetensors(source, is_wanted).entries) {
      tensors.push_back({entry.name, entry.tensor()});
    }
  } else {
    refuse("it is ", kind.name, ", not a .npy, .npz or .safetensors file. ",
           advice_for_tensors(kind.family));
  }
  return tensors;
}

std::vector<std::string> tensor_names(const Source& source) {
  std::vector<std::string> names;
  read_tensors(source, [&](const std::string& name) {
    names.push_back(name);
    return false;
  });
  return names;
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
