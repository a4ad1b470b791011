// What the files of linear algebra share.
#pragma once

#include <cstdint>
#include <string_view>

#include "frontends/aten/families.h"
#include "ir/graph/linalg.h"

namespace firesteel::aten {

// Types of parameters, for entries with the rule Keep.

// A batch of float32 or float64 matrices. It arrives as float64, and the entry's float64 results
// are rounded back to its dtype.
struct Matrices : Value {};
struct SquareMatrices : Value {};
// A tensor of any rank that comes after those, and must have their dtype.
struct Companion : Value {};

void unpack(Context& context, const Argument& argument, Matrices& matrices);
void unpack(Context& context, const Argument& argument, SquareMatrices& matrices);
void unpack(Context& context, const Argument& argument, Companion& companion);

void require_matrices(Value a);
// `a`, with its two sizes in one form.
Value checked_square(Value a);
// What PyTorch gives for a result that was not asked for.
inline Value no_result(Value like) { return filled(like, {0}, 0); }

enum class Failure : std::uint8_t { Singular, Indefinite, NoConvergence };
// Raises on each run in which an element of `info` is not zero.
void require_success(Value info, Failure failure);

// These raise as eager does.
Value checked_inverse(Value a);
Value singular_values(Value a);
// int32 pivots for `count` steps of each matrix, which must name rows of it.
Value checked_pivots(Value pivots, Value packed, const Size& count);

void add_factorizations(Table& table);
void add_solvers(Table& table);
void add_matrix_functions(Table& table);
void add_matrix_norms(Table& table);

}  // namespace firesteel::aten
