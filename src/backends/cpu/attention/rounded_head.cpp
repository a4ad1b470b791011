#include "backends/cpu/attention/rounded_head.h"

#include "backends/cpu/attention/head_copy.h"

namespace firesteel::cpu {
namespace {

using loop::TermRef;
using vector_ir::Register;

// The nearest bfloat16 is the upper half of this.
Register rounded_bits(Register x) {
  const Register bits = bitcast(x, DType::Int32);
  return select(not_equal(x, x), -1, bits + 0x8000);
}

Register pair_of(Register first, Register second) {
  return ((rounded_bits(first) >> 16) & 0xffff) | (rounded_bits(second) & -(1 << 16));
}

// Scratch memory for rows of so many numbers, and the one at `place` in the current row.
TermRef new_rows(Emitter& emitter, const loop::Loop& row, const Size& length, const Size& place) {
  const Size pitch = HeadCopy::pitch_for(length, DType::BFloat16, emitter.target());
  return loop::load_term(DType::BFloat16,
                         emitter.new_scratch_buffer(DType::BFloat16, row.extent * pitch),
                         row.counter * pitch + place);
}

TermRef by_pairs(const TermRef& term, const loop::Loop& single, const loop::Loop& pair) {
  return loop::TermRewrite(loop::replacing({{single.counter, 2 * pair.counter}}))(term);
}

}  // namespace

RoundedHead::RoundedHead(Emitter& emitter, const loop::Attention& form, const QueryPanel& panel,
                         bool adds)
    : emitter_(emitter),
      form_(form),
      panel_(panel),
      depth_pair_(emitter.new_loop(form.depth.extent / 2)),
      key_pair_(emitter.new_loop(ceil_divide(form.key.extent, 2))),
      keys_(new_rows(emitter, form.key, form.depth.extent, form.depth.counter)),
      values_(new_rows(emitter, key_pair_, 2 * form.width.extent, 2 * form.width.counter)),
      by_keys_(emitter, by_pairs(keys_, form.depth, depth_pair_), form.key, depth_pair_,
               panel.shape(), false, find_dot(form.attributes.instruction, emitter.target()),
               depth_pair_.extent),
      // A block may end at any pair, so nothing is known to divide their number.
      by_values_(emitter, values_, form.width, {key_pair_.counter, 1}, panel.shape(), adds,
                 find_dot(form.attributes.instruction, emitter.target()), key_pair_.extent) {}

void RoundedHead::refresh() const {
  const Cover cover{panel_.shape().lanes, 2 * panel_.shape().lanes};
  const TermRef narrow_key = loop::apply_term(Primitive::Cast, DType::BFloat16, {form_.keys});
  for_each(emitter_, {&form_.key, 1}, [&] {
    for_each_strip(emitter_, whole(emitter_, form_.depth), cover,
                   [&] { emitter_.write(*keys_, emitter_.value(narrow_key)); });
  });
  const Register last_key = emitter_.index(form_.key.extent - 1);
  const TermRef word = loop::load_term(DType::Int32, values_->id, values_->offset() / 2);
  for_each(emitter_, {&key_pair_, 1}, [&] {
    const Register key = emitter_.index(2 * key_pair_.counter);
    for_each_strip(emitter_, whole(emitter_, form_.width), cover, [&] {
      const auto value_at = [&](Register position) {
        const auto bound = emitter_.bind(form_.key.counter, position);
        return emitter_.wide_value(form_.values);
      };
      const Register first = value_at(key);
      const Register second = select(key < last_key, value_at(min(key + 1, last_key)), 0);
      emitter_.write(*word, pair_of(first, second));
    });
  });
  by_keys_.locate();
  by_values_.locate();
}

void RoundedHead::pair_rows(Register matrix, Register rows) const {
  for (int i = 0; i < panel_.shape().vectors; ++i)
    store(panel_.at(matrix, rows, i), panel_.filled(0));
  panel_.for_each_vector((rows + 1) >> 1, [&](Register pair, int i) {
    store(retype(panel_.at(matrix, pair, i), DType::Int32),
          pair_of(panel_.load_at(matrix, pair * 2, i), panel_.load_at(matrix, (pair * 2) + 1, i)));
  });
}

void RoundedHead::score(const Span& keys, const std::optional<Size>& key_count, Register queries,
                        Register scores) const {
  by_keys_.multiply(keys, key_count, whole(emitter_, depth_pair_), queries, scores);
}

void RoundedHead::weigh_values(const Span& keys, Register weights, Register results) const {
  by_values_.multiply(whole(emitter_, form_.width), form_.width.extent,
                      {key_pair_, keys.first >> 1, (keys.limit + 1) >> 1}, weights, results);
}

}  // namespace firesteel::cpu
