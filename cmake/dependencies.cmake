find_package(Threads REQUIRED)

# These are headers or static archives, so nothing that is installed needs them at run time.
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)
find_library(FIRESTEEL_DEFLATE NAMES libdeflate.a deflate REQUIRED)

# LLVM is linked statically and hidden: Triton and Mesa bring their own into the same process.
find_program(FIRESTEEL_LLVM_CONFIG NAMES llvm-config-19 llvm-config-20 llvm-config)
if(NOT FIRESTEEL_LLVM_CONFIG)
  message(FATAL_ERROR "LLVM 19 was not found. Install llvm-19-dev, libzstd-dev and zlib1g-dev, "
                      "or set FIRESTEEL_LLVM_CONFIG to its llvm-config.")
endif()
function(ask_llvm result)
  execute_process(COMMAND ${FIRESTEEL_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${result} ${answer} PARENT_SCOPE)
endfunction()
ask_llvm(llvm_version --version)
if(llvm_version VERSION_LESS 19)
  message(FATAL_ERROR "${FIRESTEEL_LLVM_CONFIG} is LLVM ${llvm_version}; 19 or later is needed.")
endif()
ask_llvm(llvm_headers --includedir)
ask_llvm(llvm_archives --link-static --libfiles orcjit passes x86codegen aarch64codegen
         nvptxcodegen)
find_package(ZLIB REQUIRED)
find_library(FIRESTEEL_ZSTD zstd REQUIRED)
add_library(firesteel_llvm_libraries INTERFACE)
target_include_directories(firesteel_llvm_libraries SYSTEM INTERFACE ${llvm_headers})
target_link_libraries(firesteel_llvm_libraries INTERFACE
  ${llvm_archives} ZLIB::ZLIB ${FIRESTEEL_ZSTD} Threads::Threads ${CMAKE_DL_LIBS})
