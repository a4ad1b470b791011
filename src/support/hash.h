#pragma once

#include <cstdint>

namespace firesteel {

// Folds `value` into a running hash. The same in every process; for tables, not for identity.
// `hash` must be 0 or an earlier result: two small numbers often collide.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
  return (hash ^ (hash >> 29)) + 0x632be59bd9b4e019ULL;
}

}  // namespace firesteel
