#include "backends/cpu/emit/store_apart.h"

#include <vector>

namespace firesteel::cpu {

using vector_ir::Register;

void store_alternately(Register address, Register value, Register mask) {
  vector_ir::Builder& builder = *address.builder;
  const int lanes = value.lanes();
  const auto all = [&](std::int64_t truth) {
    return builder.constant({DType::Bool, lanes}, truth);
  };
  for (const int first : {0, lanes}) {
    std::vector<int> picks(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int element = first + lane;
      picks[lane] = (element / 2) + (element % 2 == 0 ? 0 : lanes);
    }
    store(offset(address, first), builder.shuffle(value, value, picks),
          builder.shuffle(mask ? mask : all(1), all(0), picks));
  }
}

}  // namespace firesteel::cpu
