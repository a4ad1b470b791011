// The zip file that torch.export.save writes: a program as JSON, and each storage as raw bytes.
// Its pickles, such as the sample inputs, are never read.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "firesteel/tensor.h"
#include "formats/json_fwd.h"
#include "formats/zip.h"

namespace firesteel::pt2 {

constexpr std::int64_t kSchemaMajor = 8;

// A parameter, buffer or constant. It is known to lie inside its entry.
struct StoredTensor {
  std::string entry;
  DType dtype;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  std::int64_t offset = 0;

  auto operator<=>(const StoredTensor&) const = default;
};

class Archive {
 public:
  // For any other kind of file, the error says what it is and how to get a .pt2 from it.
  // Without `has_weights` it need only describe its tensors, and none may be read.
  explicit Archive(io::Source file, bool has_weights = true);

  // An ExportedProgram of torch/_export/serde/schema.py.
  io::Json read_program() const;
  // `name` is that in the module, such as "layer1.0.weight".
  StoredTensor find_tensor(const std::string& name) const;
  // Verifies the entry's checksum. The pages of the file are released when the tensor goes.
  Tensor read_tensor(const StoredTensor& stored);

 private:
  const io::ZipEntry& entry(const std::string& name) const;
  io::Source read(const std::string& name) const;
  void choose_model();
  void list_tensors(const std::string& kind);

  io::Source file_;
  bool has_weights_;
  std::map<std::string, io::ZipEntry> entries_;  // By name below the root folder.
  std::string model_;
  // The folder and the description of each weight.
  std::map<std::string, std::pair<std::string, std::shared_ptr<const io::Json>>> payloads_;
  std::map<std::string, io::Source> verified_;
};

// Of the schema's ScalarType.
DType read_dtype(const io::Json& code);

}  // namespace firesteel::pt2
