# Writes files one after another, each after a line with its name and a line with its length.
# Usage: cmake -DLISTING=file -DOUTPUT=file -P bundle.cmake, where the listing sets names and paths.
include(${LISTING})
file(WRITE ${OUTPUT} "")
foreach(name path IN ZIP_LISTS names paths)
  file(READ ${path} contents)
  string(LENGTH "${contents}" length)
  file(APPEND ${OUTPUT} "${name}\n${length}\n${contents}")
endforeach()
