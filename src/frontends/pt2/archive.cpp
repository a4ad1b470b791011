#include "frontends/pt2/archive.h"

#include <algorithm>
#include <utility>

#include "formats/file_kind.h"
#include "formats/json.h"
#include "frontends/pt2/other_files.h"
#include "runtime/tensor/tensors.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

constexpr std::string_view kMarker = "archive_format";
constexpr std::string_view kModels = "models/";
constexpr std::string_view kJson = ".json";

std::int64_t read_fixed(const io::Json& size) { return io::as_integer(size.at("as_int")); }

std::vector<std::int64_t> read_all_fixed(const io::Json& sizes) {
  std::vector<std::int64_t> values;
  for (const io::Json& size : io::as_array(sizes)) values.push_back(read_fixed(size));
  return values;
}

// How many elements the storage must have, or -1 if that makes no sense.
std::int64_t elements_spanned(const StoredTensor& stored) {
  if (stored.strides.size() != stored.shape.size() || stored.offset < 0) return -1;
  if (io::checked_byte_count(stored.dtype, stored.shape) == 0) return 0;
  std::int64_t last = stored.offset;
  for (std::size_t axis = 0; axis < stored.shape.size(); ++axis) {
    std::int64_t reach = 0;
    if (stored.strides[axis] < 0 ||
        __builtin_mul_overflow(stored.shape[axis] - 1, stored.strides[axis], &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return -1;
    }
  }
  return last < io::kMostTensorBytes ? last + 1 : -1;
}

}  // namespace

DType read_dtype(const io::Json& code) {
  switch (const std::int64_t number = io::as_integer(code)) {
    case 1: return DType::UInt8;
    case 2: return DType::Int8;
    case 3: return DType::Int16;
    case 4: return DType::Int32;
    case 5: return DType::Int64;
    case 6: return DType::Float16;
    case 7: return DType::Float32;
    case 8: return DType::Float64;
    case 12: return DType::Bool;
    case 13: return DType::BFloat16;
    case 10: return DType::Complex64;
    case 11: return DType::Complex128;
    default:
      fail(ErrorKind::Unsupported,
           "dtype number {} is not supported: there are no 8-bit floats, wide unsigned integers or "
           "complex32",
           number);
  }
}

Archive::Archive(io::Source file, bool has_weights)
    : file_(std::move(file)), has_weights_(has_weights) {
  if (io::identify_file(file_.bytes()).family != io::FileKind::Family::Zip)
    refuse_other_file(file_);
  const std::vector<io::ZipEntry> entries = io::read_zip_directory(file_);
  // The root folder has the name that the file had when it was written.
  const auto marker = std::ranges::find_if(entries, [](const io::ZipEntry& entry) {
    return entry.name.substr(entry.name.rfind('/') + 1) == kMarker &&
           std::ranges::count(entry.name, '/') <= 1;
  });
  if (marker == entries.end()) refuse_other_file(file_);
  const std::string root = marker->name.substr(0, marker->name.size() - kMarker.size());
  for (const io::ZipEntry& entry : entries) {
    if (entry.name.starts_with(root)) entries_.emplace(entry.name.substr(root.size()), entry);
  }
  if (read(std::string(kMarker)).bytes() != "pt2") refuse_other_file(file_);
  if (read("archive_version").bytes() != "0") {
    fail(ErrorKind::Unsupported,
         "its archive version is newer than 0, which this Firesteel reads. Update Firesteel");
  }
  if (entries_.contains("byteorder") && read("byteorder").bytes() != "little") {
    fail(ErrorKind::Unsupported,
         "its weights are big-endian. Export it on a little-endian machine");
  }
  choose_model();
  list_tensors("weights");
  list_tensors("constants");
}

const io::ZipEntry& Archive::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail(ErrorKind::Invalid, "the archive is corrupt: it lacks {}. Export the model again", name);
  }
  return found->second;
}

io::Source Archive::read(const std::string& name) const {
  file_.require_unchanged();
  if (name.ends_with(kJson) && entry(name).size > io::kMostJsonBytes) {
    fail(ErrorKind::Invalid, "{} is longer than the limit of 256 MiB", name);
  }
  return io::read_zip_entry(file_, entry(name));
}

void Archive::choose_model() {
  std::vector<std::string> models;
  for (const auto& [name, entry] : entries_) {
    if (!name.starts_with(kModels) || !name.ends_with(kJson)) continue;
    models.push_back(name.substr(kModels.size(), name.size() - kModels.size() - kJson.size()));
  }
  if (models.empty()) {
    fail(ErrorKind::Invalid,
         "it holds no exported program; an AOTInductor package has only compiled code. Write the "
         "program itself with torch.export.save");
  }
  if (models.size() > 1 && std::ranges::count(models, "model") == 0) {
    fail(ErrorKind::Unsupported, "it holds several programs ({}). Save one with torch.export.save",
         join(models, std::identity()));
  }
  model_ = models.size() == 1 ? models[0] : "model";
}

void Archive::list_tensors(const std::string& kind) {
  const std::string folder = text("data/{}/", kind);
  const std::string list = text("{}{}_{}_config.json", folder, model_, kind);
  if (!entries_.contains(list) && entries_.contains(text("{}{}.pt", folder, model_))) {
    fail(ErrorKind::Unsupported,
         "its {} are pickled, as before PyTorch 2.9, and Firesteel never unpickles. With a newer "
         "PyTorch, run torch.export.save(torch.export.load(old), new)",
         kind);
  }
  const io::Json config = io::parse_json(read(list).bytes());
  for (const auto& [name, payload] : io::as_object(config.at("config"))) {
    payloads_[name] = {folder, std::make_shared<const io::Json>(payload)};
  }
}

io::Json Archive::read_program() const {
  const io::Source source = read(text("{}{}{}", kModels, model_, kJson));
  const auto loan = source.borrow();
  io::Json program = io::parse_json(source.bytes());
  const io::Json& version = program.at("schema_version");
  if (const std::int64_t major = io::as_integer(version.at("major")); major != kSchemaMajor) {
    fail(ErrorKind::Unsupported, "its schema version is {}.{}, and this Firesteel reads {}.x. {}",
         major, io::as_integer(version.at("minor")), kSchemaMajor,
         major > kSchemaMajor ? "Update Firesteel, or export with an older PyTorch"
                              : "Export the model again with PyTorch 2.9 or later");
  }
  return program;
}

StoredTensor Archive::find_tensor(const std::string& name) const {
  const auto found = payloads_.find(name);
  if (found == payloads_.end()) {
    fail(ErrorKind::Invalid, "the archive is corrupt: it lacks the weight '{}'", name);
  }
  const auto& [folder, payload] = found->second;
  if (payload->at("use_pickle").get<bool>()) {
    fail(ErrorKind::Unsupported,
         "the weight '{}' is pickled, and Firesteel never unpickles. PyTorch does that to tensor "
         "subclasses, such as quantised weights: make it a plain tensor before exporting",
         name);
  }
  const io::Json& meta = payload->at("tensor_meta");
  StoredTensor stored{folder + io::as_string(payload->at("path_name")),
                      read_dtype(meta.at("dtype")), read_all_fixed(meta.at("sizes")),
                      read_all_fixed(meta.at("strides")), read_fixed(meta.at("storage_offset"))};
  const std::int64_t needed = elements_spanned(stored) * byte_size(stored.dtype);
  const std::uint64_t available = has_weights_ ? entry(stored.entry).size : io::kMostTensorBytes;
  if (needed > 0 && available == 0) {
    fail(ErrorKind::Invalid,
         "the weight '{}' has no data, as fake and meta tensors do. Export with real weights",
         name);
  }
  if (needed < 0 || std::cmp_greater(needed, available)) {
    fail(ErrorKind::Invalid,
         "the archive is corrupt: the sizes and strides of the weight '{}' exceed its {} bytes. "
         "Export the model again",
         name, available);
  }
  return stored;
}

Tensor Archive::read_tensor(const StoredTensor& stored) {
  file_.require_unchanged();
  if (elements_spanned(stored) == 0) return Tensor::empty(stored.dtype, stored.shape);
  // Many weights may be views of one storage.
  const auto known = verified_.find(stored.entry);
  const io::Source source = known != verified_.end() ? known->second : read(stored.entry);
  if (!entry(stored.entry).deflated) verified_.emplace(stored.entry, source);
  return io::contiguous(source.bytes().data() + (stored.offset * byte_size(stored.dtype)),
                        stored.dtype, stored.shape, stored.strides, source.borrow());
}

}  // namespace firesteel::pt2
