cmake_minimum_required(VERSION 3.20)
project(thalassa VERSION 0.1.0 LANGUAGES C CXX)

option(THALASSA_TESTS "Build the unit tests and the plug-ins that tests load" OFF)
option(THALASSA_FUZZ "Build only the fuzz programs; needs Clang" OFF)
option(THALASSA_WERROR "Treat warnings as errors" OFF)
set(THALASSA_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Assertions guard our own invariants and stay on in every build.
foreach(flags C_FLAGS_RELWITHDEBINFO CXX_FLAGS_RELWITHDEBINFO C_FLAGS_RELEASE CXX_FLAGS_RELEASE)
  string(REPLACE "-DNDEBUG" "" CMAKE_${flags} "${CMAKE_${flags}}")
endforeach()

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wformat=2 -fstack-protector-strong
                    $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>
                    $<$<BOOL:${THALASSA_WERROR}>:-Werror>)
if(THALASSA_SANITIZE)
  add_compile_options(-fsanitize=${THALASSA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1)
  add_link_options(-fsanitize=${THALASSA_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET libuv libnghttp2 zlib upb utf8_range simdjson)
# Only their headers: the server opens each library when it needs it.
pkg_check_modules(CURL REQUIRED libcurl)
pkg_check_modules(PICTURES REQUIRED libturbojpeg>=2 libpng16)
pkg_check_modules(OPENSSL REQUIRED libssl>=3)

if(THALASSA_FUZZ)
  add_subdirectory(tests/fuzz)
  return()
endif()

include(cmake/Schema.cmake)
include(cmake/Console.cmake)
include(cmake/Backend.cmake)

# src/os/os.h, as Linux implements it.
file(GLOB os_sources CONFIGURE_DEPENDS src/os/linux/*.c)
add_library(thalassa_os STATIC ${os_sources})
target_include_directories(thalassa_os PUBLIC src)
target_link_libraries(thalassa_os PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c src/*.cc)
list(FILTER core_sources EXCLUDE REGEX "/src/(cli/main\\.c$|os/linux/)")
add_library(thalassa_core STATIC ${core_sources} ${THALASSA_SCHEMA_SOURCE}
            ${THALASSA_CONSOLE_SOURCE})
target_include_directories(thalassa_core PUBLIC include src)
target_include_directories(thalassa_core SYSTEM PUBLIC ${CURL_INCLUDE_DIRS} ${OPENSSL_INCLUDE_DIRS}
                           ${PICTURES_INCLUDE_DIRS})
target_compile_definitions(thalassa_core PRIVATE THAL_VERSION="${PROJECT_VERSION}")
target_link_libraries(thalassa_core PUBLIC thalassa_os PkgConfig::LIBS m)

add_executable(thalassa src/cli/main.c)
target_link_libraries(thalassa PRIVATE thalassa_core)
target_link_options(thalassa PRIVATE LINKER:--as-needed)
add_custom_command(TARGET thalassa POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink thalassa $<TARGET_FILE_DIR:thalassa>/tritonserver)

# The parts of src/ that have no state, of which our own backends may link a copy.
add_library(thalassa_helpers STATIC src/base/arena.c src/os/child.c src/os/program.c
            src/model/discovery/python_search.c src/base/text.c src/base/utf8.c src/proto/wire.c)
target_include_directories(thalassa_helpers PUBLIC include src)
target_link_libraries(thalassa_helpers PUBLIC thalassa_os PRIVATE PkgConfig::LIBS)
target_link_options(thalassa_helpers INTERFACE LINKER:--as-needed)

file(GLOB backend_lists CONFIGURE_DEPENDS backends/*/CMakeLists.txt)
foreach(list ${backend_lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

include(cmake/Install.cmake)

if(THALASSA_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(NOT CMAKE_CROSSCOMPILING)
    add_subdirectory(bench)
  endif()
endif()
