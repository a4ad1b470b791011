// Hands the library a stream and catches its exception, for which both need one C++ runtime.

#include <firesteel/firesteel.h>

#include <exception>
#include <iostream>

int main(int count, char** words) try {
  if (count != 2) return 2;
  std::cout << firesteel::ones({2}) * 3 << '\n';
  firesteel::Program(words[1]).run({});
  return 1;
} catch (const firesteel::Error&) {
  std::cout << "refused\n";
  return std::uncaught_exceptions();
}
