# In an Android project: add_subdirectory(THIS_FOLDER), then link `model`, or load libdelegate.so.
# With several exports, first set(EXPORT_PREFIX faces_) for each. It goes before the names of the targets.
cmake_minimum_required(VERSION 3.13)
project(exported_model C)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_library(${EXPORT_PREFIX}model_runtime OBJECT plan.c runtime.c driver.c memory.c convert.c hash.c)
target_link_libraries(${EXPORT_PREFIX}model_runtime PUBLIC ${CMAKE_DL_LIBS} m Threads::Threads)
target_compile_options(${EXPORT_PREFIX}model_runtime PRIVATE -O2)  # also in a debug build, where hashing would be slow
# plan.c has only tables, and has the assembler include weights.bin.
set_source_files_properties(plan.c PROPERTIES
  COMPILE_OPTIONS "-O0;-Xassembler;-I${CMAKE_CURRENT_SOURCE_DIR}"
  OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/weights.bin")

# Android packages only libraries whose names start with "lib".
add_library(${EXPORT_PREFIX}delegate SHARED delegate.c recognise.c)
target_link_libraries(${EXPORT_PREFIX}delegate PRIVATE ${EXPORT_PREFIX}model_runtime)

# Only a model that is delegated whole has model.c.
if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/model.c")
  add_library(${EXPORT_PREFIX}model SHARED model.c)
  target_link_libraries(${EXPORT_PREFIX}model PRIVATE ${EXPORT_PREFIX}model_runtime)
  target_include_directories(${EXPORT_PREFIX}model INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
  add_executable(${EXPORT_PREFIX}model_main main.c)
  target_link_libraries(${EXPORT_PREFIX}model_main PRIVATE ${EXPORT_PREFIX}model)
  set_target_properties(${EXPORT_PREFIX}model_main PROPERTIES OUTPUT_NAME main)
endif()
