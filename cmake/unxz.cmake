# Defines shapecut-unxz: liblzma's decoder as one object file, under a name of ours. It goes into the static library too, so
# a program needs no -llzma, and may have a liblzma of its own.
set(unxz ${PROJECT_BINARY_DIR}/internal/unxz)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/internal)
execute_process(COMMAND ${CMAKE_LINKER} -r --undefined=lzma_stream_buffer_decode ${SHAPECUT_LZMA_LIBRARY} -o ${unxz}.new
                RESULT_VARIABLE failure)
if(failure)
    message(FATAL_ERROR "The static library liblzma.a is needed. Install liblzma-dev, or xz-static.")
endif()
# GNU's objcopy looks for the symbol to keep under its new name, and LLVM's under its old one.
execute_process(COMMAND ${CMAKE_OBJCOPY} --redefine-sym lzma_stream_buffer_decode=sc_unxz --keep-global-symbol sc_unxz
                        --keep-global-symbol lzma_stream_buffer_decode ${unxz}.new COMMAND_ERROR_IS_FATAL ANY)
file(COPY_FILE ${unxz}.new ${unxz}.o ONLY_IF_DIFFERENT)
add_library(shapecut-unxz INTERFACE)
target_sources(shapecut-unxz INTERFACE ${unxz}.o)
