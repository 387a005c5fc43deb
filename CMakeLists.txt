cmake_minimum_required(VERSION 3.18...3.30)
project(lambdapath LANGUAGES CXX)

option(LAMBDAPATH_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE
  native/module.cpp native/multiply.cpp native/dense.cpp native/gram.cpp native/rounded.cpp native/sparse.cpp
  native/factors.cpp native/losses.cpp native/survival.cpp native/penalty.cpp native/cholesky.cpp
  native/window.cpp native/active_set.cpp native/descent.cpp)
target_compile_features(_native PRIVATE cxx_std_17)

if(NOT MSVC)
  # -fno-trapping-math lets loops with selects vectorize. Unlike -ffast-math, it changes no result.
  target_compile_options(_native PRIVATE
    -O3 -fopenmp-simd -ffp-contract=fast -fno-trapping-math -fno-math-errno -Wall -Wextra -Wno-psabi)
endif()

if(LAMBDAPATH_SANITIZE)
  target_compile_options(_native PRIVATE
    -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  target_link_options(_native PRIVATE -fsanitize=address,undefined)
endif()

install(TARGETS _native LIBRARY DESTINATION lambdapath)
