// Sizes that depend on data. Export calls them u0, u1, ... and says of each only its range.
//
// The operators give such sizes themselves, so export's names are bound afterwards, from the shapes
// of the results. A number from .item() stays an ordinary value unless it is needed as a size,
// since finding a size makes the threads meet.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/json_fwd.h"
#include "frontends/aten/recorder.h"
#include "frontends/pt2/symbols.h"

namespace firesteel::pt2 {

class FoundSizes {
 public:
  // What is learned while one of these lives holds only so long, as inside a branch.
  class Level {
   public:
    explicit Level(FoundSizes& sizes);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level();

   private:
    FoundSizes& sizes_;
  };

  FoundSizes(aten::Recorder& recorder, Symbols& symbols, const io::Json& graph);

  // `tensor` in the sizes and with the layout of its TensorMeta, whose new symbols are bound.
  aten::Tensor adopt_tensor(aten::Tensor tensor, const io::Json& meta, std::string_view source);
  // Likewise for an integer and its SymInt. It becomes a size if a tensor will have it as one.
  aten::Argument adopt_number(aten::Argument number, const io::Json& size, std::string_view source);
  // Makes a size of each integer in `argument` that is known only at run time. False if none is.
  bool make_sizes(aten::Argument& argument, std::string_view source);

  // The program has asserted this. If one is a found size, the other may stand for it from now on.
  void note_equal(const Size& a, const Size& b);
  // With those replacements made.
  aten::Argument simplified(aten::Argument argument);

 private:
  struct Learned {
    std::map<NodeId, Size> sizes_of_numbers;
    std::map<int, Size> replacements;  // By the ids of found sizes.
  };

  void note_symbols_in_shapes(const io::Json& graph);
  Size size_of(const aten::RunTimeNumber& number, std::string_view source);
  Size replaced(const Size& size) const;
  aten::Tensor with_size(const aten::Tensor& tensor, int axis, const Size& size);

  aten::Recorder& recorder_;
  Symbols& symbols_;
  std::set<std::string> in_shapes_;
  std::map<NodeId, Range> ranges_;  // What export says of the numbers.
  std::vector<Learned> levels_{1};
};

// Whether it is or holds a found size, or a tensor that has one.
bool has_found_sizes(const aten::Argument& argument);

}  // namespace firesteel::pt2
