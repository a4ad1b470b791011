#include "frontends/pt2/other_files.h"

#include <algorithm>

#include "formats/npy.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

constexpr std::string_view kExport =
    "torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")";

[[noreturn]] void refuse_as(std::string_view kind, std::string_view remedy) {
  fail(ErrorKind::Invalid, "it is {}, not a .pt2 file. {} {}", kind, remedy, kExport);
}

[[noreturn]] void refuse_checkpoint() {
  refuse_as("a torch.save checkpoint (a pickle, which Firesteel never reads)",
            "Load it into the model in Python, and then run");
}

// A protocol buffer whose first field is a small ir_version, and whose next is a string or message.
bool is_onnx(std::string_view bytes) {
  constexpr std::string_view kLaterFields = "\x12\x1a\x22\x28\x32\x3a\x42";
  return bytes.size() > 2 && bytes[0] == 0x08 && bytes[1] > 0 && bytes[1] < 0x20 &&
         kLaterFields.find(bytes[2]) != std::string_view::npos;
}

}  // namespace

void refuse_other_file(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, 200);
  if (head.empty()) refuse_as("empty", "Write it with");
  if (head.starts_with("version ") && head.find("git-lfs") != std::string_view::npos) {
    fail(ErrorKind::Invalid,
         "it is a Git LFS pointer, not the model that it points to. Run `git lfs pull`");
  }
  if (head.substr(std::min<std::size_t>(head.size(), 8)).starts_with("{\"")) {
    refuse_as("a safetensors file, which has tensors but no program", "Export the model with");
  }
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) refuse_checkpoint();
  if (is_onnx(head)) refuse_as("an ONNX model", "Export the PyTorch model that it came from with");
  if (io::is_npy(head)) refuse_as("a NumPy array", "Inputs follow --input; a model comes from");
  if (head.starts_with("<")) refuse_as("a web page", "Download it again, or write it with");
  refuse_as("corrupt or of an unknown kind", "Copy it again, or write it with");
}

void refuse_other_archive(std::span<const io::ZipEntry> entries) {
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(
        entries, [&](const io::ZipEntry& entry) { return entry.name.ends_with(ending); });
  };
  if (has("constants.pkl")) {
    refuse_as("a TorchScript model", "Export the Python model that it came from with");
  }
  if (has("data.pkl")) refuse_checkpoint();
  if (has("serialized_exported_program.json")) {
    fail(ErrorKind::Unsupported,
         "it was written by PyTorch 2.7 or earlier, whose weights are pickled, and Firesteel never "
         "unpickles. Export the model again with PyTorch 2.9 or later");
  }
  if (has(".npy")) refuse_as("a NumPy archive", "Inputs follow --input; a model comes from");
  refuse_as("a zip archive of another kind", "Unpack it if the model is inside, or write it with");
}

}  // namespace firesteel::pt2
