# Stand-ins for the GPU drivers, each under the real one's name in a folder of its own.
add_library(fake-hip SHARED tests/fixtures/fakes/hip.c runtime/drivers/cpu.c runtime/drivers/emulator.c runtime/drivers/fiber.c
            runtime/schema/launch.c runtime/base/error.c runtime/base/last_error.c)
add_library(fake-cuda SHARED tests/fixtures/fakes/cuda.c tests/fixtures/fakes/cuda_rest.c)
set_target_properties(fake-hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7)
set_target_properties(fake-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
foreach(fake fake-hip fake-cuda)
    target_include_directories(${fake} PRIVATE runtime/include)
    target_link_libraries(${fake} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
    target_link_options(${fake} PRIVATE LINKER:-Bsymbolic)
    set_target_properties(${fake} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${fake})
    add_dependencies(shapecut-tests ${fake})
endforeach()
