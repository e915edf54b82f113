# Sets <result> to the architectures of this machine's GPUs, as their vendors' tools give them.
function(_shapecut_native_archs result)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE nvidia RESULT_VARIABLE failure ERROR_QUIET TIMEOUT 30)
    if(failure)
        set(nvidia "")
    endif()
    string(REGEX REPLACE "([0-9]+)\\.([0-9])" "sm_\\1\\2" nvidia "${nvidia}")
    find_program(enumerator rocm_agent_enumerator HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin NO_CACHE)
    execute_process(COMMAND ${enumerator} OUTPUT_VARIABLE amd ERROR_QUIET TIMEOUT 30)
    string(REGEX MATCHALL "sm_[0-9]+|gfx[1-9][0-9a-f]+" archs "${nvidia} ${amd}") # gfx000 is the host
    list(REMOVE_DUPLICATES archs)
    set(${result} ${archs} PARENT_SCOPE)
endfunction()
