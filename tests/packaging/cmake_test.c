/* tests/fixtures/consumer, built in each of the ways that a user's project takes shapecut. */
#include "tests/support/model.h"
#include "tests/support/reverser.h"

#include "autotune/db/database.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A user's program cannot link the instrumented libraries, and the build system is the same anyway. */
#ifndef SC_SANITIZING_COMPILER

#define OK(...) ASSERT_EXIT(RUN(__VA_ARGS__), 0, "")
#define SHAPE_LIST "n,k,dtype\n48,40,f32\n"
#define GATE "gate_proj.weight F32 48x40"

static void need_build_tools(void) {
    test_source_path("");
    test_need_program("cmake");
    test_need_program("ninja");
}

/* The tree is moved after it is installed. */
static const char *install(void) {
    need_build_tools();
    OK("cmake", "--install", test_path(""), "--prefix", test_scratch("first"));
    cr_assert_eq(rename(test_scratch("first"), test_scratch("moved")), 0);
    return test_scratch("moved");
}

static void configure(const char *generator, const char *language, const char *from, const char *where) {
    test_write("inputs/shapes.csv", SHAPE_LIST);
    test_write_safetensors("inputs/model [v2]/a.safetensors", TENSORS(GATE, "up_proj.weight F32 48x40"));
    sc_database *tunings = NULL;
    ASSERT_OK(sc_database_open(test_scratch("inputs/tunings.db"), true, &tunings));
    sc_database_close(tunings);
    OK("cmake", "-G", generator, "-S", test_source_path("tests/fixtures/consumer"), "-B", "build",
       test_text("-DLANGUAGE=%s", language), test_text("-DFROM=%s", from), test_text("-DWHERE=%s", where),
       test_text("-DINPUTS=%s", test_scratch("inputs")), test_text("-DSHAPECUT_CACHE=%s", test_path("cache")),
       "-DSHAPECUT_ARCHS=", "-DSHAPECUT_GENERAL_ARCHS=cpu");
}

/* Returns how many packs were made. */
static size_t build(void) {
    const test_result result = RUN("cmake", "--build", "build", "--parallel", "2");
    cr_assert_eq(result.exit_code, 0, "%s%s", result.out, result.err);
    return test_count(result.out, "Generating and compiling");
}

/* The library's own pack has only general kernels for this problem. */
static void expect_own_kernels(void) {
    for (int i = 0; i < 2; i++) {
        const char *said = OK(i ? "build/runtime_static" : "build/runtime").out;
        ASSERT_CONTAINS(said, "y = 40 by ");
        ASSERT_CONTAINS(said, "(specialised)");
    }
}

static void touch(const char *name) {
    cr_assert_eq(utimensat(AT_FDCWD, test_scratch(name), NULL, 0), 0, "%s", name);
}

Test(cmake, a_moved_package_serves_and_rebuilds_exactly_when_an_input_changes) {
    configure("Ninja", "C", "package", install());
    cr_assert_eq(build(), 2);
    expect_own_kernels();
    ASSERT_CONTAINS(OK("cmake", "--build", "build").out, "no work to do");
    OK("cmake", "build");
    ASSERT_CONTAINS(OK("cmake", "--build", "build").out, "no work to do");

    touch("inputs/tunings.db");
    cr_expect_eq(build(), 1);
    test_write_safetensors("inputs/model [v2]/b.safetensors", TENSORS("down_proj.weight F32 40x48"));
    cr_expect_eq(build(), 1);
    cr_assert_eq(unlink(test_scratch("inputs/model [v2]/b.safetensors")), 0);
    cr_expect_eq(build(), 1);
    touch("moved/share/shapecut/templates/ops/linear.lua");
    cr_expect_eq(build(), 2);
    touch("moved/bin/shapecut");
    cr_expect_eq(build(), 2);

    test_write("inputs/shapes.csv", "n,k,dtype\n49,40,f32\n");
    cr_expect_eq(build(), 1);
    ASSERT_CONTAINS(OK("build/runtime").out, "(general)");
    test_write("inputs/shapes.csv", "n,k,dtype\n49,x,f32\n");
    const test_result failed = RUN("cmake", "--build", "build");
    cr_expect_neq(failed.exit_code, 0);
    ASSERT_CONTAINS(failed.err, "shapes.csv:2: k=x");
}

Test(cmake, a_subdirectory_serves_a_cpp_project_under_make) {
    need_build_tools();
    test_need_program("make");
    configure("Unix Makefiles", "CXX", "folder", test_source_path(""));
    cr_assert_eq(build(), 3);
    expect_own_kernels();
    cr_expect_eq(build(), 0);
    OK("cmake", "--install", "build", "--prefix", "prefix");
    cr_expect_neq(access(test_scratch("prefix"), F_OK), 0);
}

Test(cmake, a_git_url_serves) {
    need_build_tools();
    test_need_program("git");
    const char *tree = test_text("--work-tree=%s", test_source_path(""));
    OK("git", "init", "--quiet", "--bare", "--initial-branch=main", "origin");
    OK("git", "--git-dir=origin", tree, "add", "--all");
    OK("git", "--git-dir=origin", tree, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit",
       "-m", "all");
    configure("Ninja", "C", "git", test_text("file://%s", test_scratch("origin")));
    cr_assert_eq(build(), 3);
    expect_own_kernels();
}

Test(cmake, an_embedded_step_decodes_and_follows_its_config) {
    const char *prefix = test_text("-DCMAKE_PREFIX_PATH=%s", install()),
               *model = test_reverser_with("model", "");
    OK("cmake", "-G", "Ninja", "-S", test_source_path("tests/fixtures/step_consumer"), "-B", "build", prefix,
       test_text("-DMODEL=%s", model), test_text("-DSHAPECUT_CACHE=%s", test_path("cache")));
    cr_assert_eq(build(), 1);
    cr_expect_str_eq(OK("build/engine", model).out, REVERSER_ANSWER);
    test_write("model/generation_config.json", "{\"eos_token_id\": 4}");
    cr_assert_eq(build(), 1);
    cr_expect_str_eq(OK("build/engine", model).out, "9,5,1,4\n");
}

Test(cmake, wrong_calls_are_refused_when_configuring) {
    static const char *const faults[][2] = {
        {"app SHAPES none.csv ARCHS cpu", "SHAPES names"},
        {"app SHAPES CMakeLists.txt", "needs ARCHS"},
        {"app SHAPE CMakeLists.txt ARCHS cpu", "does not know 'SHAPE"},
        {"app MODEL ARCHS cpu", "needs a value after MODEL"},
        {"app STEP SHAPES CMakeLists.txt ARCHS cpu", "STEP needs one MODEL"},
        {"other SHAPES CMakeLists.txt ARCHS cpu", "'other' is no target"},
    };
    const char *prefix = test_text("-DCMAKE_PREFIX_PATH=%s", install());
    for (size_t i = 0; i < SC_COUNT(faults); i++) {
        test_write("CMakeLists.txt", test_text("cmake_minimum_required(VERSION 3.25)\nproject(wrong C)\n"
                                               "find_package(shapecut REQUIRED)\nadd_executable(app)\n"
                                               "shapecut_add_kernels(%s)\n",
                                               faults[i][0]));
        ASSERT_EXIT(RUN("cmake", "-G", "Ninja", "-B", "build", prefix), 1, faults[i][1]);
    }
}

Test(cmake, the_gpus_of_the_machine_are_found_when_configuring) {
    need_build_tools();
    chmod(test_write("bin/nvidia-smi", "#!/bin/sh\nprintf '12.0\\n8.0\\n12.0\\n7.5\\n'\n"), 0700);
    chmod(test_write("bin/rocm_agent_enumerator", "#!/bin/sh\nprintf 'gfx000\\ngfx90a\\n'\n"), 0700);
    setenv("PATH", test_text("%s:%s", test_scratch("bin"), getenv("PATH")), 1);
    setenv("ROCM_PATH", test_scratch(""), 1);
    ASSERT_CONTAINS(OK("cmake", "-G", "Ninja", "-S", test_source_path(""), "-B", "build",
                       "-DSHAPECUT_TESTS=OFF", "-DSHAPECUT_PYTHON=OFF")
                        .out,
                    "This machine's GPUs: sm_120, sm_80, sm_75, gfx90a\n");
    ASSERT_CONTAINS(test_read(test_scratch("build/pack/default.pack.inputs"), NULL),
                    "--optional-arch;sm_120,sm_75,gfx90a\n");
}

/* The message is set in one library, and read from the other. */
Test(cmake, the_installed_model_library_serves_cmake_and_pkg_config) {
    test_need_program("pkg-config");
    const char *example = test_source_path("examples/decode.c");
    test_write("CMakeLists.txt",
               test_text("cmake_minimum_required(VERSION 3.25)\nproject(engine C)\n"
                         "find_package(shapecut REQUIRED)\nforeach(library model model_static)\n"
                         "add_executable(${library} \"%s\")\n"
                         "target_link_libraries(${library} shapecut::${library})\nendforeach()\n",
                         example));
    OK("cmake", "-G", "Ninja", "-B", "build", test_text("-DCMAKE_PREFIX_PATH=%s", install()));
    build();
    const char *script = "export PKG_CONFIG_PATH=$(dirname $(find moved -name shapecut-model.pc)) &&"
                         "cc \"$0\" $(pkg-config --cflags --libs shapecut-model) -o build/configured "
                         "-Wl,-rpath,$(pkg-config --variable=libdir shapecut)";
    OK("sh", "-c", script, example);
    test_write("config.json", "{");
    static const char *const programs[] = {"build/model", "build/model_static", "build/configured"};
    for (size_t i = 0; i < SC_COUNT(programs); i++)
        ASSERT_EXIT(RUN(programs[i], "cpu", "step.pack", "config.json", "1", "1"), 1, "decode: config.json");
}

Test(cmake, the_archive_of_cpack_serves_pkg_config) {
    need_build_tools();
    test_need_program("pkg-config");
    OK("cpack", "--config", test_path("CPackConfig.cmake"), "-B", test_scratch(""));
    const char *script = "tar -xzf shapecut-*.tar.gz && mv shapecut-*/ tree &&"
                         "export PKG_CONFIG_PATH=$(dirname $(find tree -name shapecut.pc)) &&"
                         "cc \"$0\" $(pkg-config --cflags --libs shapecut) -o example &&"
                         "LD_LIBRARY_PATH=$(pkg-config --variable=libdir shapecut) ./example &&"
                         "tree/bin/shapecut gen 'linear n=8 k=8 dtype=f32' --arch cpu";
    const char *said = OK("sh", "-c", script, test_source_path("examples/linear_cpu.c")).out;
    ASSERT_CONTAINS(said, "y = 11, 26\n");
    ASSERT_CONTAINS(said, "linear n=8 k=8");
}

#endif
