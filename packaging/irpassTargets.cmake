# Defines irpass::irpass (the shared library), irpass::static, irpass::headers (for plugins and hosts that use dlopen) and
# irpass::command, over the tree that `make install` lays down. Further arguments go to each, such as GLOBAL.
function(irpass_import_targets prefix headers version)
  string(REGEX MATCH "^[0-9]+" major "${version}")

  add_library(irpass::headers INTERFACE IMPORTED ${ARGN})
  set_target_properties(irpass::headers PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${headers}")
  if(CMAKE_CXX_COMPILER_LOADED)
    set_target_properties(irpass::headers PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()

  add_library(irpass::irpass SHARED IMPORTED ${ARGN})
  set_target_properties(irpass::irpass PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libirpass.so.${version}"
    IMPORTED_SONAME "libirpass.so.${major}"
    INTERFACE_LINK_LIBRARIES irpass::headers)

  # `nodelete` keeps a shared library that holds irpass mapped, as libirpass.so is.
  add_library(irpass::static STATIC IMPORTED ${ARGN})
  set_target_properties(irpass::static PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libirpass.a"
    INTERFACE_LINK_OPTIONS "LINKER:-z,nodelete"
    INTERFACE_LINK_LIBRARIES "irpass::headers;pthread;dl;m")

  add_executable(irpass::command IMPORTED ${ARGN})
  set_target_properties(irpass::command PROPERTIES IMPORTED_LOCATION "${prefix}/bin/irpass")
endfunction()
