# The firesteel command and the C++ library, and how both are installed.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set_source_files_properties(src/frontends/exported/program.cpp PROPERTIES
  COMPILE_DEFINITIONS FIRESTEEL_VERSION="${PROJECT_VERSION}")

add_executable(firesteel_command ${PROJECT_BINARY_DIR}/empty.cpp)
set_target_properties(firesteel_command PROPERTIES OUTPUT_NAME firesteel)
target_link_options(firesteel_command PRIVATE LINKER:--gc-sections LINKER:--as-needed)

# The library is the layers linked together, and needs no source of its own. The version script
# hides what is not ours, LLVM above all.
add_library(firesteel_library SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
add_library(firesteel::firesteel ALIAS firesteel_library)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(firesteel_library PROPERTIES OUTPUT_NAME firesteel EXPORT_NAME firesteel
  LINK_DEPENDS ${exports})
target_link_options(firesteel_library PRIVATE
  LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:--as-needed)
target_include_directories(firesteel_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(firesteel_library INTERFACE cxx_std_17)

if(SKBUILD)
  include(cmake/wheel.cmake)
else()
  target_link_libraries(firesteel_command PRIVATE firesteel_tools_cli)
  # It takes all of the front end, and undefined symbols pull in Program and the engine.
  target_link_libraries(firesteel_library PRIVATE
    -Wl,--whole-archive firesteel_frontends_cpp -Wl,--no-whole-archive firesteel_llm)
  target_link_options(firesteel_library PRIVATE LINKER:--undefined=_ZN9firesteel7versionEv
                      LINKER:--undefined=firesteel_llm_open)
  set_target_properties(firesteel_library PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/firesteel)
write_basic_package_version_file(firesteelConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS firesteel_command)
install(TARGETS firesteel_library EXPORT firesteel)
install(DIRECTORY include/firesteel TYPE INCLUDE)
install(EXPORT firesteel NAMESPACE firesteel:: FILE firesteelConfig.cmake
        DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/firesteelConfigVersion.cmake DESTINATION ${package_folder})
