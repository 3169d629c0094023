cmake_minimum_required(VERSION 3.19)
project(jsparse LANGUAGES NONE)

set(PREBUILT "" CACHE FILEPATH "A library built from these sources, to install without compiling")
if(PREBUILT)
  install(PROGRAMS "${PREBUILT}" DESTINATION jsparse/_kernels)
  return()
endif()

# With no usable compiler the package installs without this library and runs on the portable kernels.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No C++ compiler: jsparse will use its portable kernels.")
  return()
endif()
enable_language(CXX)
# Old compilers take the flag for C++20 but lack these parts of it.
include(CheckCXXSourceCompiles)
set(CMAKE_CXX_STANDARD 20)
check_cxx_source_compiles("
  #include <bit>
  #include <span>
  #include <utility>
  int main() {
    auto [a, b] = std::pair(0.0f, std::span<int>());
    return [=]<class T>() { return std::bit_cast<T>(a) + int(b.size()); }.operator()<int>();
  }" HAS_CXX20)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR NOT HAS_CXX20)
  message(WARNING "The kernels need GCC 11 or Clang 16, or later: jsparse will use its portable kernels.")
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB SOURCES CONFIGURE_DEPENDS */*.cc)
add_library(kernels MODULE ${SOURCES})
target_include_directories(kernels PRIVATE .)
target_include_directories(kernels SYSTEM PRIVATE "${JAXLIB}/include")
target_compile_features(kernels PRIVATE cxx_std_20)
# Integer values wrap, as they do in XLA.
target_compile_options(kernels PRIVATE -fwrapv -ffp-contract=fast -Wall -Wno-psabi)
# Parsing these once saves about a tenth of the build. Clang goes without, and so finds a missing include.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_precompile_headers(kernels PRIVATE <algorithm> <complex> <functional> <memory> <span> <vector>)
endif()
option(SANITIZE "Check memory accesses and undefined behaviour" OFF)
if(SANITIZE)
  target_compile_options(kernels PRIVATE -O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(kernels PRIVATE -fsanitize=address,undefined)
endif()
option(SANITIZE_THREADS "Check for data races" OFF)
if(SANITIZE_THREADS)
  target_compile_options(kernels PRIVATE -O1 -g1 -fsanitize=thread)
  target_link_options(kernels PRIVATE -fsanitize=thread)
endif()
set_target_properties(kernels PROPERTIES PREFIX "lib" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden)
install(TARGETS kernels DESTINATION jsparse/_kernels)
