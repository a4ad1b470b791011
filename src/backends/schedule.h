// How one kernel is carried out, as plain data. A back end names its strategies and their settings;
// others only print, compare and keep them:
//
//   product tile_rows=6 tile_vectors=4 tiles_in_task=22 panels_in_task=1 prefetches=yes
#pragma once

#include <string>
#include <vector>

namespace firesteel {

struct Schedule {
  struct Setting {
    std::string name;
    std::string value;

    bool operator==(const Setting&) const = default;
  };

  std::string strategy;
  std::vector<Setting> settings;

  bool operator==(const Schedule&) const = default;
};

// One line, which no other schedule has.
std::string to_string(const Schedule& schedule);

}  // namespace firesteel
