cmake_minimum_required(VERSION 3.16)
project(native_mlp LANGUAGES CXX)

find_package(tensorprobe 0.1 CONFIG REQUIRED)

add_executable(mlp mlp.cpp)
target_link_libraries(mlp PRIVATE tensorprobe::tensorprobe)
