cmake_minimum_required(VERSION 3.24)
project(gaitsdk LANGUAGES CXX)

option(GAITSDK_PYTHON "Build the Python module" ON)
option(GAITSDK_TESTS "Build the core's tests" OFF)
set(GAITSDK_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")
set(GAITSDK_HNSWLIB_DIR "" CACHE PATH "The directory that contains hnswlib/hnswlib.h, for offline builds")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(NOT MSVC)
  # Square roots vectorise only if they need not set errno.
  add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -fno-math-errno)
endif()
if(GAITSDK_SANITIZE)
  add_compile_options(-fsanitize=${GAITSDK_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${GAITSDK_SANITIZE})
  # hnswlib copies zero bytes to the null pointer of an empty vector.
  set_source_files_properties(cpp/index/graph.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=nonnull-attribute)
endif()

include(cmake/hnswlib.cmake)
find_package(Threads REQUIRED)

add_library(core STATIC
  cpp/core.cpp
  cpp/decision/comparison.cpp
  cpp/decision/metric.cpp
  cpp/decision/probe.cpp
  cpp/decision/cross_validation.cpp
  cpp/decision/tokens.cpp
  cpp/decision/decision_rule.cpp
  cpp/index/centroids.cpp
  cpp/index/clustered_index.cpp
  cpp/index/clustered_search.cpp
  cpp/index/byte_codes.cpp
  cpp/index/flat_index.cpp
  cpp/index/graph.cpp
  cpp/index/index.cpp
  cpp/index/kmeans.cpp
  cpp/index/projection.cpp
  cpp/index/nibble_codes.cpp
  cpp/index/selection.cpp
  cpp/index/vector_index.cpp
  cpp/poses/bones.cpp
  cpp/poses/flips.cpp
  cpp/poses/gait_features.cpp
  cpp/poses/harmonic_fit.cpp
  cpp/poses/plausibility.cpp
  cpp/simd/dispatch.cpp
  cpp/simd/portable.cpp
  cpp/storage/groups.cpp
  cpp/storage/identities.cpp
  cpp/storage/samples.cpp)
target_include_directories(core PUBLIC cpp)
target_include_directories(core SYSTEM PRIVATE "${hnswlib_include}")
target_link_libraries(core PUBLIC Threads::Threads)

# Only these files use the wider instruction sets, and the core calls them after run-time detection.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_sources(core PRIVATE cpp/simd/avx2.cpp cpp/simd/avx512.cpp)
  target_compile_definitions(core PRIVATE GAITSDK_X86)
  if(MSVC)
    set(avx2_flags /arch:AVX2)
    set(avx512_flags /arch:AVX512)
  else()
    set(avx2_flags -mavx2 -mfma)
    set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma)
  endif()
  set_source_files_properties(cpp/simd/avx2.cpp PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(cpp/simd/avx512.cpp PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  target_sources(core PRIVATE cpp/simd/neon.cpp)
  target_compile_definitions(core PRIVATE GAITSDK_ARM)
endif()

if(GAITSDK_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core NO_EXTRAS cpp/python/module.cpp)
  target_link_libraries(_core PRIVATE core)
  install(TARGETS _core DESTINATION gaitsdk)
endif()

if(GAITSDK_TESTS)
  enable_testing()
  add_subdirectory(cpp/tests)
endif()
