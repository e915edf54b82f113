# Like the examples, a benchmark sees only the public header. It links statically, so that it can be copied alone.
if(CUDA_INCLUDE_DIR)
    add_executable(benchmark-host-time benchmarks/host_time.c)
    target_include_directories(benchmark-host-time SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
    target_link_libraries(benchmark-host-time PRIVATE shapecut-static ${CMAKE_DL_LIBS})
endif()
