pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/FOLDER/NAME_test.c is a program of its own, called FOLDER_NAME_test.
file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*_test.c)
foreach(source ${unit_tests})
  string(REGEX REPLACE "\\.c$" "" name ${source})
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} unit/${source})
  target_include_directories(${name} PRIVATE unit)
  target_link_libraries(${name} PRIVATE thalassa_core PkgConfig::CMOCKA)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endforeach()

# Plug-ins that put the server in states which no real model reaches on demand.
file(GLOB test_backends CONFIGURE_DEPENDS backends/*.c)
foreach(source ${test_backends})
  get_filename_component(name ${source} NAME_WE)
  thalassa_backend(${name} ${source} DIRECTORY ${PROJECT_BINARY_DIR}/tests/backends)
  target_link_libraries(thalassa_${name} PRIVATE Threads::Threads)
endforeach()

# Programs through which an end-to-end test reaches one layer alone.
file(GLOB test_tools CONFIGURE_DEPENDS tools/*.c)
foreach(source ${test_tools})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE thalassa_core)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()

# Mocks of libraries, mostly those of a machine with GPUs: mocks/NAME.c becomes mocks/libNAME.so.1.
file(GLOB mocks CONFIGURE_DEPENDS mocks/*.c)
foreach(source ${mocks})
  get_filename_component(name ${source} NAME_WE)
  add_library(mock_${name} MODULE ${source})
  # Python workers load them too, and have no sanitizer's runtime.
  target_compile_options(mock_${name} PRIVATE -fno-sanitize=all -Wno-missing-prototypes)
  target_link_options(mock_${name} PRIVATE -fno-sanitize=all)
  set_target_properties(mock_${name} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.1
                        C_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)
endforeach()
target_link_libraries(mock_log-gate PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(mock_onnxruntime-gpu SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(mock_onnxruntime-gpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
