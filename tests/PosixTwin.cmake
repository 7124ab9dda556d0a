# The target `posix` links, in build/posix, what THALASSA_OS=posix would give, from this build's own
# objects. The library that comes first on the link line supplies all of base/os.h.
add_custom_target(posix)
function(thalassa_posix_twin target folder)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    add_executable(posix_${target} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${target}>)
  else()
    add_library(posix_${target} MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${target}>)
  endif()
  get_target_property(libraries ${target} LINK_LIBRARIES)
  target_link_libraries(posix_${target} PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,thalassa_os_posix>"
                        ${libraries})
  set_target_properties(posix_${target} PROPERTIES OUTPUT_NAME ${target} LINKER_LANGUAGE CXX
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/posix/${folder}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/posix/${folder})
  target_link_options(posix_${target} PRIVATE LINKER:--as-needed)
  add_dependencies(posix posix_${target})
endfunction()
if(THALASSA_OS STREQUAL linux AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.24)
  thalassa_posix_twin(thalassa bin)
  foreach(name onnxruntime python)
    if(TARGET thalassa_${name})
      thalassa_posix_twin(thalassa_${name} lib/thalassa/backends/${name})
    endif()
  endforeach()
  foreach(name base_file base_os base_pool base_status base_timer cli_flags net_http1 net_loop)
    thalassa_posix_twin(${name}_test tests)
  endforeach()
  # These make no call of base/os.h.
  set(backends lib/thalassa/backends)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/posix/tests ${PROJECT_BINARY_DIR}/posix/${backends}/python)
  foreach(path thalassa-deps tests/backends ${backends}/identity ${backends}/python/start_worker.py
          ${backends}/python/thalassa ${backends}/python/triton_python_backend_utils)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/${path} ${PROJECT_BINARY_DIR}/posix/${path} SYMBOLIC)
  endforeach()
  add_dependencies(posix thalassa_identity)
endif()
