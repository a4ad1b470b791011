// Which CPUs a library gets code for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace firesteel::library {

// Such as "x86_64".
std::string architecture_in(const std::string& triple);
std::string architecture_of(std::string_view cpu);
std::string host_architecture();

// What a model may multiply.
struct NarrowNumbers {
  bool bytes = false;
  bool bfloat16 = false;
};

// Those that the words of --cpu stand for, the fastest first. Throws for an unknown word, and for
// two architectures.
std::vector<std::string> choose_cpus(std::vector<std::string> words, NarrowNumbers numbers);

}  // namespace firesteel::library
