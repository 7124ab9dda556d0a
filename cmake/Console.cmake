# Embeds the files of console/ as the table that src/api/http/console.h declares.
if(CMAKE_SCRIPT_MODE_FILE)
  set(type_css "text/css; charset=utf-8")
  set(type_html "text/html; charset=utf-8")
  set(type_js "text/javascript; charset=utf-8")
  set(type_json "application/json")
  set(type_svg "image/svg+xml")
  set(arrays "")
  set(rows "")
  file(GLOB names RELATIVE ${INPUT} ${INPUT}/[a-z]*)
  foreach(name ${names})
    string(REGEX MATCH "[^.]+$" extension ${name})
    if(NOT DEFINED type_${extension})
      continue()
    endif()
    string(MAKE_C_IDENTIFIER ${name} array)
    file(READ ${INPUT}/${name} hex HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
    string(APPEND arrays "static const unsigned char ${array}[] = {${bytes}};\n")
    string(APPEND rows "    {\"${name}\", \"${type_${extension}}\", ${array}, sizeof ${array}},\n")
  endforeach()
  file(WRITE ${OUTPUT} "#include \"api/http/console.h\"\n${arrays}"
       "const thal_console_file thal_console_files[] = {\n${rows}    {0},\n};\n")
  return()
endif()

file(GLOB console_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/console/[a-z]*)
set(THALASSA_CONSOLE_SOURCE ${PROJECT_BINARY_DIR}/console_files.c)
add_custom_command(OUTPUT ${THALASSA_CONSOLE_SOURCE}
  COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/console
          -DOUTPUT=${THALASSA_CONSOLE_SOURCE} -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${console_files} ${CMAKE_CURRENT_LIST_FILE}
  COMMENT "Embedding the console")
