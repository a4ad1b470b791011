// Interval polynomials in z = x - centre, and their arithmetic.
#pragma once

#include <functional>
#include <vector>

#include "passes/bounds/functions.h"
#include "passes/bounds/interval.h"

namespace firesteel::bounds {

// Stands for a tensor that depends on x. At each x of the trust region the tensor lies in `range`,
// and equals the polynomial for some choice of coefficients, which may differ from x to x.
//
// Every interval has one axis before the tensor's own. In coefficient k it runs over the n^k
// products of k of the n elements of z. All but the last are as narrow as rounding leaves them.
struct Enclosure {
  std::vector<Interval> coefficients;
  Interval range;

  int degree() const { return static_cast<int>(coefficients.size()) - 1; }
  bool is_constant() const;
};

using Bilinear = std::function<Interval(Interval, Interval)>;

// `value` has the leading axis.
Enclosure constant_enclosure(Interval value, int degree);
// Applies a linear function to the coefficients and the range.
Enclosure map(const Enclosure& x, const std::function<Interval(Interval)>& linear);
Enclosure zip(const Enclosure& a, const Enclosure& b, const Bilinear& combine);

Enclosure choose(Value condition, const Enclosure& a, const Enclosure& b);
Enclosure operator-(const Enclosure& x);
Enclosure operator+(const Enclosure& a, const Enclosure& b);
Enclosure operator-(const Enclosure& a, const Enclosure& b);

// Elementwise, with each entry of one leading axis against each of the other.
Interval outer_product(Interval a, Interval b);
// Takes a coefficient one degree down. `offsets` holds z along its first axis, and broadcasts
// against the coefficient's others.
Interval times_offsets(Interval coefficient, Interval offsets);

// The operations that must know how far x may go.
class TrustRegion {
 public:
  // The values of z, as a vector.
  explicit TrustRegion(Interval offsets) : offsets_(offsets) {}

  // The coefficient, with nodes even if it is zero.
  Interval written_out(const Enclosure& x, int order) const;
  // What coefficient `order` would have to be, were it the last.
  Interval tail(const Enclosure& x, int order) const;
  // As narrow as the polynomial and the range together make it.
  Interval range(const Enclosure& x) const { return tail(x, 0); }
  // Coefficient `exponent` of (x - x(centre))^exponent, which needs no other.
  Interval power_of_change(const Enclosure& x, int exponent) const;

  Enclosure multiply(const Enclosure& a, const Enclosure& b, const Bilinear& product) const;
  // Elementwise.
  Enclosure multiply(const Enclosure& a, const Enclosure& b) const;
  Enclosure square(const Enclosure& x) const;
  Enclosure apply(Function function, const Enclosure& x) const;

 private:
  Enclosure compose(const std::vector<Interval>& terms, const Enclosure& x, Interval image) const;

  Interval offsets_;
};

}  // namespace firesteel::bounds
