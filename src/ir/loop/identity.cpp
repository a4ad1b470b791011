#include "ir/loop/identity.h"

#include <algorithm>
#include <bit>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "support/hash.h"

namespace firesteel::loop {
namespace {

// Each struct is taken apart by a structured binding, so a new field does not compile until it is
// dealt with here.
class IdentityWriter {
 public:
  explicit IdentityWriter(const Kernel& kernel) : signature_(signature_of(kernel)) {}

  Identity write(const Kernel& kernel, const Program& program) && {
    add(signature_.buffers.size());
    for (const int id : signature_.buffers) {
      const auto& [kind, dtype, elements, index, data, why_stored, start] = program.buffers[id];
      add_all(kind == Buffer::Kind::Row, dtype, elements);
      add(kind == Buffer::Kind::Band ? std::optional(start) : std::nullopt);
    }
    // Origins are added to the addresses before the code gets them.
    const auto& [form, loops, passes, lineage, counter_count, origins, coverage, link, band] =
        kernel;
    add_all(form, loops, passes, band);
    return std::move(identity_);
  }

 private:
  template <typename... Fields>
  void add_all(const Fields&... fields) {
    (add(fields), ...);
  }

  template <typename Word>
    requires std::is_integral_v<Word> || std::is_enum_v<Word>
  void add(Word word) {
    identity_.words.push_back(static_cast<std::uint64_t>(word));
  }
  void add(double number) { add(std::bit_cast<std::uint64_t>(number)); }
  void add(const Size& size) { identity_.sizes.push_back(size); }

  template <typename Item>
  void add(const std::vector<Item>& items) {
    add(items.size());
    for (const Item& item : items) add(item);
  }
  template <typename Item>
  void add(const std::optional<Item>& item) {
    add(item.has_value());
    if (item) add(*item);
  }
  template <typename... Kinds>
  void add(const std::variant<Kinds...>& any) {
    add(any.index());
    std::visit([this](const auto& own) { this->add(own); }, any);
  }

  void add(const Loop& loop) {
    const auto& [counter, extent] = loop;
    add_all(counter, extent);
  }
  void add(const Band& band) {
    const auto& [loop, scratch_bytes] = band;
    add_all(loop, scratch_bytes);
  }
  void add(const Store& store) {
    const auto& [place, value, mode, combiner, result, exact] = store;
    add_all(place, value, mode, combiner, result, exact);
  }
  void add(const Store::ExactSum& sum) {
    const auto& [loops, term] = sum;
    add_all(loops, term);
  }
  void add(const Pass& pass) {
    const auto& [loops, stores] = pass;
    add_all(loops, stores);
  }
  void add(const Nest& nest) {
    const auto& [along_rows, is_depthwise] = nest;
    add_all(along_rows, is_depthwise);
  }
  void add(const Product& product) {
    const auto& [depth, left, right, format, dot, left_scale, right_scale, group_sum, pairing,
                 convolution] = product;
    add_all(depth, left, right, dot, left_scale, right_scale, group_sum, pairing, convolution);
    identity_.attributes = MatMulAttributes{format};
  }
  void add(const Product::Pairing& pairing) {
    const auto& [left_sum, right_sum, spread, needed_spread] = pairing;
    add_all(left_sum, right_sum, spread, needed_spread);
  }
  void add(const Product::Convolution& whole) {
    const auto& [image, image_strides, filters, filter_strides, result, steps, padding_before,
                 dilations] = whole;
    add_all(image, image_strides, filters, filter_strides, result, steps, padding_before,
            dilations);
  }
  void add(const Attention& form) {
    const auto& [key, depth, width, queries, keys, values, bias, mask, place, attributes, gradient,
                 blocks] = form;
    add_all(key, depth, width, queries, keys, values, bias, mask, place, gradient, blocks);
    identity_.attributes = attributes;
  }
  void add(const Attention::Gradient& gradient) {
    const auto& [upstream, key_place, value_place] = gradient;
    add_all(upstream, key_place, value_place);
  }
  void add(const Attention::Blocks& blocks) {
    const auto& [queries, keys, kind, score, log_total_place] = blocks;
    add_all(queries, keys, kind, score, log_total_place);
  }
  void add(const Sort& sort) {
    const auto& [keys, place, length, count, descending] = sort;
    add_all(keys, place, length, count, descending);
  }

  // Which faults the numbers stand for is the step's business.
  void add(const Routine& routine) {
    const auto& [attributes, operands, results, first_fault] = routine;
    const auto& [name, arguments, tasks, work, scratch_bytes, faults] = attributes;
    add_all(std::vector(name.begin(), name.end()), arguments, tasks, work, scratch_bytes,
            faults.size(), operands, results);
  }
  // It has no code.
  void add(const Control& control) { add(control.action); }

  // A computation that is met again is referred to by its number, which keeps this linear.
  void add(const TermRef& term) {
    add(term != nullptr);
    if (!term) return;
    const auto& [kind, dtype, operands, sizes, number, primitive, id, counters] = *term;
    add(kind);
    if (kind == Term::Kind::Apply || kind == Term::Kind::Guarded) {
      const auto [entry, is_new] = numbers_.try_emplace(term.get(), numbers_.size());
      add(entry->second);
      if (!is_new) return;
    }
    add_all(dtype, operands, sizes, number, primitive, counters);
    if (kind == Term::Kind::Load) {
      add(position_of(id, signature_.buffers));
    } else {
      add(term->is(Primitive::Check) ? position_of(id, signature_.faults) : id);
    }
  }

  static std::ptrdiff_t position_of(int id, const std::vector<int>& ids) {
    return std::ranges::find(ids, id) - ids.begin();
  }

  Signature signature_;
  std::unordered_map<const Term*, std::size_t> numbers_;
  Identity identity_;
};

}  // namespace

std::size_t Identity::Hash::operator()(const Identity& identity) const {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : identity.words) hash = mix(hash, word);
  for (const Size& size : identity.sizes) hash = mix(hash, size.hash());
  return hash;
}

Identity identity_of(const Kernel& kernel, const Program& program) {
  return IdentityWriter(kernel).write(kernel, program);
}

}  // namespace firesteel::loop
