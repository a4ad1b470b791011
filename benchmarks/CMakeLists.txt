add_library(cpp_front_end MODULE cpp_front_end.cpp)
target_include_directories(cpp_front_end PRIVATE ../examples/gpt)
target_compile_options(cpp_front_end PRIVATE -O2 -Wall -Wextra)
target_link_libraries(cpp_front_end PRIVATE firesteel::firesteel)
