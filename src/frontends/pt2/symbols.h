// The symbolic sizes of a program, and what must hold of them on each run.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/json_fwd.h"
#include "frontends/aten/recorder.h"
#include "frontends/pt2/expression.h"
#include "runtime/executable/signature.h"

namespace firesteel::pt2 {

// A place where the caller gives a SymInt of the schema.
struct GivenSize {
  const io::Json* size;
  int input;
  int axis;  // Or runtime::Symbol::kValue.
};

class Symbols {
 public:
  // Makes each symbol in `given` a parameter of the recorder. No symbol for a size is taken to be
  // below `smallest_size`.
  Symbols(aten::Recorder& recorder, const std::vector<GivenSize>& given, const io::Json& ranges,
          std::int64_t smallest_size);

  const std::vector<runtime::Symbol>& list() const { return list_; }

  // The value of a SymInt or SymBool; nothing if it depends on data or is not understood.
  std::optional<Size> size(const io::Json& size);
  std::optional<Shape> shape(const io::Json& sizes);
  // From a TensorMeta.
  std::optional<aten::Expected> describe(const io::Json& meta);

  void require(const Size& holds, std::string text);
  const std::vector<SizeCondition>& requirements() const { return requirements_; }

 private:
  void define(aten::Recorder& recorder, const GivenSize& given, const io::Json& ranges,
              std::int64_t smallest_size, bool derived);
  Size evaluate(const std::string& expression,
                const std::function<Size(const std::string&)>& other);

  std::vector<runtime::Symbol> list_;
  std::unordered_map<std::string, Size> by_name_;
  std::unordered_map<std::string, std::optional<Size>> parsed_;
  std::vector<SizeCondition> requirements_;
  std::set<std::string> required_;
};

}  // namespace firesteel::pt2
