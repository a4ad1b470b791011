#include "frontends/pt2/other_files.h"

#include "formats/files.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

using Family = io::FileKind::Family;

// The call of torch.export.save follows.
std::string_view advice_for(Family family) {
  switch (family) {
    case Family::Npy:
    case Family::Npz: return "Inputs follow --input; a model comes from";
    case Family::Safetensors: return "It has tensors but no program. Export the model with";
    case Family::Pickle: return "Load it into the model in Python, and then run";
    case Family::Model: return "Export the PyTorch model that it came from with";
    case Family::Packed: return "Unpack it if the model is inside, or write it with";
    case Family::WebPage: return "Download it again, or write it with";
    default: return "A model comes from";
  }
}

}  // namespace

void refuse_other_file(const io::Source& file) {
  const auto [family, name] = io::identify_contents(file);
  if (family == Family::LfsPointer) {
    fail(ErrorKind::Invalid, "it is {}, not the model that it points to. Run `git lfs pull`", name);
  }
  if (family == Family::Pt2) {
    fail(ErrorKind::Unsupported,
         "it is {} in another layout: packed again inside a further folder, or written by PyTorch "
         "2.7 or earlier, whose weights are pickled. Export the model again with PyTorch 2.9 or "
         "later",
         name);
  }
  fail(ErrorKind::Invalid,
       "it is {}, not a .pt2 file. {} torch.export.save(torch.export.export(model, "
       "example_inputs), \"model.pt2\")",
       name, advice_for(family));
}

}  // namespace firesteel::pt2
