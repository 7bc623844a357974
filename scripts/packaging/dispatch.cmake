# xloss_dispatch(TARGET SOURCE) adds SOURCE to TARGET once for each variant that xloss::dispatch can pick.
# Call it in TARGET's directory, after TARGET has its other sources: of an inline function that several objects
# define, the linker keeps the first. See docs/building.md.
function(xloss_dispatch target source)
  get_filename_component(source "${source}" ABSOLUTE)
  target_sources(${target} PRIVATE "${source}")
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
    return()
  endif()

  file(STRINGS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/variants.txt" lines)
  string(MD5 folder "${source}")
  get_filename_component(stem "${source}" NAME_WE)
  foreach(line IN LISTS lines)
    string(REPLACE " " ";" flags "${line}")
    list(POP_FRONT flags variant)
    # Flags belong to a file, so each variant has one that includes the source.
    set(unit "${CMAKE_CURRENT_BINARY_DIR}/xloss_dispatch/${folder}/${stem}_${variant}.cpp")
    file(CONFIGURE OUTPUT "${unit}" CONTENT "#include \"@source@\"\n" @ONLY)
    target_sources(${target} PRIVATE "${unit}")
    set_source_files_properties("${unit}" PROPERTIES
      COMPILE_DEFINITIONS XLOSS_VARIANT=${variant}
      COMPILE_OPTIONS "${flags}"
      SKIP_PRECOMPILE_HEADERS ON
      SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
endfunction()
