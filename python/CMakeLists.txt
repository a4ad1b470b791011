find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
# Only the module's entry point is exported, so our LLVM never meets another in the process.
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--gc-sections LINKER:--as-needed)

if(SKBUILD)
  use_wheel_library(_core lib)
  install(TARGETS _core LIBRARY DESTINATION .)
else()
  target_link_libraries(_core PRIVATE firesteel_llm firesteel_ctc firesteel_passes_bounds
                        firesteel_tools_report)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                        ${CMAKE_CURRENT_SOURCE_DIR}/firesteel)
  # Where the virtual environment's `firesteel` looks for the command.
  set(bin ${CMAKE_CURRENT_SOURCE_DIR}/firesteel/bin)
  file(MAKE_DIRECTORY ${bin})
  file(RELATIVE_PATH command ${bin} ${PROJECT_BINARY_DIR}/firesteel)
  file(CREATE_LINK ${command} ${bin}/firesteel SYMBOLIC)
endif()
