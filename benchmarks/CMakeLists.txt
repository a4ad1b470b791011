add_executable(machine_limits machine_limits.cpp)
target_compile_options(machine_limits PRIVATE -O3 -march=native -ffp-contract=fast -Wall -Wextra)
target_link_libraries(machine_limits PRIVATE Threads::Threads)
