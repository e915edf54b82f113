# One executable holds every test. It finds the tool, the library and their data from its own place.
find_path(CRITERION_INCLUDE_DIR criterion/criterion.h)
find_library(CRITERION_LIBRARY criterion)
if(NOT CRITERION_INCLUDE_DIR OR NOT CRITERION_LIBRARY)
    message(STATUS "Criterion was not found, so the tests will not be built; scripts/test installs it")
    return()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS tests/*/*_test.c tests/support/*.c)
add_executable(shapecut-tests ${test_sources})
target_include_directories(shapecut-tests SYSTEM PRIVATE ${CRITERION_INCLUDE_DIR})
target_link_libraries(shapecut-tests PRIVATE shapecut-core shapecut-static ${CRITERION_LIBRARY})
add_dependencies(shapecut-tests shapecut-tool shapecut shapecut-model example-linear-cpu example-feed-forward
                 example-decode shapecut-model-static)
if(CUDA_INCLUDE_DIR)
    target_include_directories(shapecut-tests SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
    target_compile_definitions(shapecut-tests PRIVATE SC_CUDA_INCLUDE_DIR="${CUDA_INCLUDE_DIR}")
endif()

# Unlike RUNPATH, RPATH also serves Criterion's own libraries, so copies of them in lib/ will do.
target_link_options(shapecut-tests PRIVATE LINKER:--disable-new-dtags)
set_target_properties(shapecut-tests PROPERTIES BUILD_RPATH "$ORIGIN/../lib")

include(cmake/fakes.cmake)
include(cmake/runtime_tests.cmake)

# Linked into the build tree, so that a copy of that tree can run the tests on another machine.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tests/fixtures ${PROJECT_BINARY_DIR}/share/tests SYMBOLIC)
