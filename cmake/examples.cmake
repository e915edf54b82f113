# The examples see only the public header and the shared library, as a user's program does.
add_executable(example-linear-cpu examples/linear_cpu.c)
target_link_libraries(example-linear-cpu PRIVATE shapecut)
add_executable(example-feed-forward examples/feed_forward.c)
target_link_libraries(example-feed-forward PRIVATE shapecut)
add_executable(example-decode examples/decode.c)
target_link_libraries(example-decode PRIVATE shapecut-model)
add_executable(example-tutorial examples/tutorial/main.c)
target_link_libraries(example-tutorial PRIVATE shapecut)
add_executable(example-plugin examples/plugin/main.c)
target_link_libraries(example-plugin PRIVATE shapecut)

if(CUDA_INCLUDE_DIR AND CUDA_RUNTIME_LIBRARY)
    add_executable(example-linear examples/linear.c)
    target_include_directories(example-linear SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
    target_link_libraries(example-linear PRIVATE shapecut ${CUDA_RUNTIME_LIBRARY} Threads::Threads
                          ${CMAKE_DL_LIBS} rt stdc++)
endif()
