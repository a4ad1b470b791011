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

// The hint of a size of which there is no example.
constexpr std::int64_t kTypicalSize = 16;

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

  // The value of a SymInt or SymBool; nothing if it is not bound yet or not understood.
  std::optional<Size> size(const io::Json& size);
  std::optional<Shape> shape(const io::Json& sizes);
  // From a TensorMeta.
  std::optional<aten::Expected> describe(const io::Json& meta);

  Range declared_range(const std::string& name) const;
  // Gives a value to a SymInt that has none, until the level that is now open is closed.
  void bind(const io::Json& size, const Size& value);
  void open_level() { bound_.emplace_back(); }
  void close_level() { bound_.pop_back(); }

  void require(const Size& holds, std::string text);
  const std::vector<SizeCondition>& requirements() const { return requirements_; }

 private:
  void define(aten::Recorder& recorder, const GivenSize& given, std::int64_t smallest_size,
              bool derived);
  std::optional<Size> find_bound(const std::string& key) const;
  Size evaluate(const std::string& expression,
                const std::function<Size(const std::string&)>& other);

  const io::Json& ranges_;
  std::vector<runtime::Symbol> list_;
  std::unordered_map<std::string, Size> by_name_;
  std::unordered_map<std::string, Size> parsed_;  // Those of the inputs' sizes alone.
  // By a symbol's name, or else by the whole expression.
  std::vector<std::unordered_map<std::string, Size>> bound_{1};
  std::vector<SizeCondition> requirements_;
  std::set<std::string> required_;
};

// The names in a SymInt, and its name if it is just one symbol.
std::vector<std::string> symbols_in(const io::Json& size);
std::optional<std::string> symbol_of(const io::Json& size);

}  // namespace firesteel::pt2
