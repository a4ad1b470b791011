# A wheel has room for one copy of LLVM. So its libfiresteel holds every layer but the command's own
# and exports them, and the command and the extension module call it. The package's folder is the
# prefix, with bin/, include/ and lib/.

set(CMAKE_INSTALL_LIBDIR lib)

set(command_layers firesteel_tools_cli firesteel_tools_build_library)
get_property(library_layers GLOBAL PROPERTY firesteel_layers)
list(REMOVE_ITEM library_layers ${command_layers})
foreach(layer IN LISTS library_layers)
  target_sources(firesteel_library PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
target_link_libraries(firesteel_library PRIVATE ${library_layers})
target_link_options(firesteel_library PRIVATE LINKER:-Bsymbolic-functions)

# From GCC 13 on, <iostream> leaves making std::cout to libstdc++, which older ones do not do.
file(CONFIGURE OUTPUT streams.cpp CONTENT "#include <ios>\nstatic const std::ios_base::Init streams;\n")
target_sources(firesteel_library PRIVATE ${PROJECT_BINARY_DIR}/streams.cpp)

# `folder` leads from where the target is installed to the library.
function(use_wheel_library target folder)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE firesteel_library nlohmann_json::nlohmann_json)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${folder})
  # Another libfiresteel on LD_LIBRARY_PATH would not match.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endfunction()

foreach(layer IN LISTS command_layers)
  target_sources(firesteel_command PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
use_wheel_library(firesteel_command ../lib)

if(FIRESTEEL_LICENSES)
  install(DIRECTORY ${FIRESTEEL_LICENSES} DESTINATION ${SKBUILD_METADATA_DIR})
endif()
