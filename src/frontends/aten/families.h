// The families of operators, one for each file of aten/operators, and what they lend each other.
#pragma once

#include "frontends/aten/table.h"

namespace firesteel::aten {

void add_activations(Table& table);
Value relu(Value x);
Value sigmoid(Value x);
Value log_sigmoid(Value x);
Value gelu(Value x, const std::string& approximate);
// Zeros for a row that is all -infinity.
Value safe_softmax(Value x, int axis);

void add_arithmetic(Table& table);
void add_attention(Table& table);
void add_composite_views(Table& table);
void add_composites(Table& table);
void add_conversions(Table& table);

void add_convolutions(Table& table);

void add_creation(Table& table);
void add_einsum(Table& table);
void add_foreach(Table& table);
void add_gradients(Table& table);
void add_indexing(Table& table);
void add_logic(Table& table);
void add_losses(Table& table);
void add_normalization(Table& table);
void add_pooling(Table& table);

void add_products(Table& table);
// x w^T + bias
Value linear(Value x, Value weights, OptionalValue bias);

void add_quantization(Table& table);

void add_random(Table& table);
Value dropout(Context& context, Value x, Value probability);

void add_rearrangements(Table& table);
Value cat(Values pieces, std::int64_t dim);
// [a, b] becomes [a, a, b, b] along `axis`.
Value repeat_elements(Value x, int axis, const Size& repeats);

void add_recurrent(Table& table);

void add_reductions(Table& table);
// These keep the reduced axes.
Value variance(Value x, const Axes& axes, Operand correction);
Value log_sum_exp(Value x, const Axes& axes);
Value vector_norm(Value x, double order, const Axes& axes);
// The position of the first true element, or the size of the axis if there is none.
Value first_true(Value hits, int axis);

void add_resizing(Table& table);
// The weights of the four samples around a point that lies `fraction` past the second.
Values cubic_weights(Value fraction);

void add_sampling(Table& table);

void add_sorting(Table& table);
// How many elements along the last axis of `sequence` are below `x`, or if `right` not above it.
Value search_sorted(Value sequence, Value x, bool right);
// The positions of the first `count` elements that are not zero, padded with `filler`.
Value nonzero_static(Value x, const Size& count, std::int64_t filler);

void add_special(Table& table);
Value bessel_i0(Value x);

void add_synonyms(Table& table);

void add_transcendental(Table& table);
Value x_log_y(Value x, Value y);
Value log_add_exp(Value a, Value b);

void add_views(Table& table);
Value diagonal(Value x, const Size& offset, std::int64_t row_dim, std::int64_t column_dim);

void add_complex(Table& table);
void add_fourier(Table& table);
void add_linalg(Table& table);
void add_selection(Table& table);
void add_vision(Table& table);
void add_sequence_losses(Table& table);
void add_polynomials(Table& table);
void add_statistics(Table& table);
void add_grouped_products(Table& table);

}  // namespace firesteel::aten
