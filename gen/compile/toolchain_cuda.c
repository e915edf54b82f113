/* CUDA is compiled by NVRTC, opened at run time and declared here, so that building needs no toolkit. */
#include "gen/compile/toolchain.h"
#include "gen/support/process.h"

#include "runtime/drivers/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NVRTC_ERROR_OUT_OF_MEMORY = 1, NVRTC_ERROR_COMPILATION = 6 };

typedef struct {
    int (*version)(int *major, int *minor);
    const char *(*error_string)(int result);
    int (*create)(void **program, const char *code, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*destroy)(void **program);
    struct nvrtc_output {
        int (*size)(void *program, size_t *size);
        int (*get)(void *program, char *bytes);
    } log, ptx, cubin;
    int major, minor;
    char *path; /* as it was asked for; NULL until one is loaded */
} nvrtc_library;

static nvrtc_library nvrtc;

static bool is_ptx(const char *arch) {
    return strncmp(arch, "compute_", strlen("compute_")) == 0;
}

/* Every GPU that runs sm_90's code also runs sm_90a's, which adds warpgroup products. */
static void cuda_flags(const char *arch, sc_strings *flags) {
    sc_strings_add(flags, "-std=c++17");
    *SC_PUSH(flags) = sc_sprintf("-arch=%s%s", arch, strcmp(arch, "sm_90") == 0 ? "a" : "");
}

/* A cubin is made from the PTX of its own architecture. sm_90a's would serve no later GPU. */
static bool cuda_twin(const char *arch, char *other, size_t size) {
    if (is_ptx(arch) || strcmp(arch, "sm_90") == 0)
        return false;
    return (size_t)snprintf(other, size, "compute%s", arch + strcspn(arch, "_")) < size;
}

static const char *const library_names[] = {"libnvrtc.so.13", "libnvrtc.so.12"};

/* Takes over `path`. */
static void add_if_there(char *path, sc_strings *paths) {
    if (access(path, R_OK) == 0)
        sc_strings_add(paths, path);
    free(path);
}

static void add_toolkit(const char *root, sc_strings *paths) {
    for (size_t i = 0; root && *root && i < 2 * SC_COUNT(library_names); i++)
        add_if_there(sc_sprintf("%s/%s/%s", root, i % 2 ? "lib" : "lib64", library_names[i / 2]), paths);
}

/* `folders` has colons between them, and may be NULL. */
static void add_folders(const char *folders, sc_strings *paths) {
    char *list = sc_sprintf("%s", folders ? folders : ""), *rest = NULL;
    for (const char *folder = strtok_r(list, ":", &rest); folder; folder = strtok_r(NULL, ":", &rest))
        for (size_t i = 0; i < SC_COUNT(library_names); i++)
            add_if_there(sc_sprintf("%s/%s", folder, library_names[i]), paths);
    free(list);
}

static void add_toolkit_of_nvcc(sc_strings *paths) {
    sc_strings found = {0};
    sc_program_find("nvcc", &found);
    char *root = found.count ? realpath(found.items[0], NULL) : NULL;
    for (int up = 0; root && up < 2 && strrchr(root, '/'); up++)
        *strrchr(root, '/') = '\0';
    add_toolkit(root, paths);
    free(root);
    sc_strings_free(&found);
}

static void cuda_candidates(sc_strings *paths) {
    add_toolkit(getenv("CUDA_HOME"), paths);
    add_toolkit(getenv("CUDA_PATH"), paths);
    for (size_t i = 0; i < SC_COUNT(library_names); i++)
        sc_strings_add(paths, library_names[i]);
    add_toolkit("/usr/local/cuda", paths);
    add_toolkit_of_nvcc(paths);
    add_folders(getenv("SHAPECUT_NVRTC_PATH"), paths);
}

/* NVRTC opens this library by its bare name, which fails off the loader's path unless it is loaded already.
 */
static void load_builtins(void *library) {
    Dl_info about;
    char *path = dladdr(dlsym(library, "nvrtcVersion"), &about) ? realpath(about.dli_fname, NULL) : NULL;
    if (!path)
        return;
    char *builtins = sc_sprintf("%.*s/libnvrtc-builtins.so.%d.%d", (int)(strrchr(path, '/') - path), path,
                                nvrtc.major, nvrtc.minor);
    dlopen(builtins, RTLD_NOW | RTLD_LOCAL);
    free(builtins);
    free(path);
}

static shapecut_status load(const char *path) {
    static const sc_symbol symbols[] = {
        {"nvrtcVersion", offsetof(nvrtc_library, version)},
        {"nvrtcGetErrorString", offsetof(nvrtc_library, error_string)},
        {"nvrtcCreateProgram", offsetof(nvrtc_library, create)},
        {"nvrtcCompileProgram", offsetof(nvrtc_library, compile)},
        {"nvrtcDestroyProgram", offsetof(nvrtc_library, destroy)},
        {"nvrtcGetProgramLogSize", offsetof(nvrtc_library, log.size)},
        {"nvrtcGetProgramLog", offsetof(nvrtc_library, log.get)},
        {"nvrtcGetPTXSize", offsetof(nvrtc_library, ptx.size)},
        {"nvrtcGetPTX", offsetof(nvrtc_library, ptx.get)},
        {"nvrtcGetCUBINSize", offsetof(nvrtc_library, cubin.size)},
        {"nvrtcGetCUBIN", offsetof(nvrtc_library, cubin.get)},
    };
    if (nvrtc.path && strcmp(nvrtc.path, path) == 0)
        return SHAPECUT_OK;
    free(nvrtc.path);
    nvrtc.path = NULL;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "it cannot be loaded: %s", dlerror());
    if (sc_bind_symbols(library, symbols, SC_COUNT(symbols), &nvrtc) != SHAPECUT_OK ||
        nvrtc.version(&nvrtc.major, &nvrtc.minor) != 0 || nvrtc.major < 12)
        return sc_fail(SHAPECUT_ERROR_UNSUPPORTED, "it is not NVRTC 12 or later");
    load_builtins(library);
    nvrtc.path = sc_sprintf("%s", path);
    return SHAPECUT_OK;
}

/* Text comes with its NUL, which is dropped. */
static bool fetch(void *program, const struct nvrtc_output *output, sc_buffer *out) {
    size_t size = 0;
    if (output->size(program, &size) != 0 || !size)
        return false;
    char *bytes = sc_allocate(size + 1, 1);
    const bool fetched = output->get(program, bytes) == 0;
    if (fetched)
        sc_buffer_append(out, bytes, output == &nvrtc.cubin ? size : strlen(bytes));
    free(bytes);
    return fetched;
}

/* Only one result is the code's fault. The log of another may be empty, or hold nothing but warnings. */
static shapecut_status explain(void *program, int result) {
    sc_buffer log = {0};
    sc_buffer_append(&log, "", 0);
    if (program)
        fetch(program, &nvrtc.log, &log);
    shapecut_status status = sc_toolchain_refusal(log.data);
    if (result != NVRTC_ERROR_COMPILATION)
        status = sc_fail(
            result == NVRTC_ERROR_OUT_OF_MEMORY ? SHAPECUT_ERROR_NO_MEMORY : SHAPECUT_ERROR_UNSUPPORTED,
            "NVRTC %d.%d made no binary: %s%s%s", nvrtc.major, nvrtc.minor, nvrtc.error_string(result),
            log.size ? ": " : "", log.size ? shapecut_last_error() : "");
    sc_buffer_free(&log);
    return status;
}

static shapecut_status translate(const sc_invocation *how, const char *code, bool to_ptx, sc_buffer *out) {
    SC_TRY(load(how->compiler));
    void *program = NULL;
    int result = nvrtc.create(&program, code, sc_cuda_toolchain.file_name, 0, NULL, NULL);
    if (result != 0)
        return explain(NULL, result);
    sc_strings options = {0};
    cuda_flags(how->arch, &options);
    if (nvrtc.major > 12 || nvrtc.minor >= 9) /* its own cache would start the GPU driver in every worker */
        sc_strings_add(&options, "--no-cache");
    result = nvrtc.compile(program, (int)options.count, (const char *const *)options.items);
    const bool made = result == 0 && fetch(program, to_ptx ? &nvrtc.ptx : &nvrtc.cubin, out);
    if (made && how->by_product)
        fetch(program, &nvrtc.ptx, how->by_product);
    const shapecut_status status = made ? SHAPECUT_OK : explain(program, result);
    sc_strings_free(&options);
    nvrtc.destroy(&program);
    return status;
}

static shapecut_status cuda_compile(const sc_invocation *how, const char *code, sc_buffer *binary) {
    return translate(how, code, is_ptx(how->arch), binary);
}

/* nvrtcVersion leaves out the patch level, but PTX opens with "release 13.0, V13.0.48". */
static shapecut_status cuda_identify(const sc_invocation *how, sc_buffer *identity) {
    sc_buffer ptx = {0};
    SC_TRY(translate(how, "extern \"C\" __global__ void probe() {}\n", true, &ptx));
    const char *mark = ptx.size ? strstr(ptx.data, ", V") : NULL;
    if (mark)
        sc_buffer_printf(identity, "nvrtc %.*s", (int)strspn(mark + 3, "0123456789."), mark + 3);
    else
        sc_buffer_printf(identity, "nvrtc %d.%d", nvrtc.major, nvrtc.minor);
    sc_buffer_free(&ptx);
    return SHAPECUT_OK;
}

const sc_toolchain sc_cuda_toolchain = {
    .language = "cuda",
    .file_name = "kernel.cu",
    .variable = "SHAPECUT_NVRTC",
    .advice = "install the CUDA Toolkit 12 or 13, or for Python the package nvidia-cuda-nvrtc-cu12, in a "
              "release that knows this GPU",
    .flags = cuda_flags,
    .twin = cuda_twin,
    .candidates = cuda_candidates,
    .identify = cuda_identify,
    .compile = cuda_compile,
};
