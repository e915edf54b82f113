/* `shapes` on a config.json, and on other people's files where they are to be had. */
#include "tests/support/model.h"

#include "gen/shapes/shapes.h"

#include <stdlib.h>
#include <unistd.h>

static const char *config(const char *type, const char *more) {
    return test_write("config.json",
                      test_text("{\"model_type\": \"%s\"%s%s}", type, *more ? ", " : "", more));
}

/* "NxK*COUNT " for each row, with a b after K for a bias. */
static const char *sizes(const char *list) {
    sc_shapes shapes = {0};
    ASSERT_OK(sc_shapes_parse("output", list, strlen(list), &shapes));
    const char *text = "";
    for (const sc_shape *shape = shapes.items; shape < shapes.items + shapes.count; shape++)
        text = test_text("%s%dx%d%s*%d ", text, (int)sc_problem_number(&shape->problem, "n"),
                         (int)sc_problem_number(&shape->problem, "k"),
                         sc_problem_number(&shape->problem, "bias") ? "b" : "", (int)shape->count);
    sc_shapes_free(&shapes);
    return text;
}

#define SIZES(...) sizes(TOOL_OK("shapes", __VA_ARGS__).out)

Test(model_config, omitted_keys_have_each_familys_defaults) {
    static const char *const families[][2] = {
        {"llama", "4096x4096*128 11008x4096*64 4096x11008*32 32000x4096*1 "},
        {"mistral", "4096x4096*64 1024x4096*64 14336x4096*64 4096x14336*32 32000x4096*1 "},
        {"qwen2", "4096x4096b*96 4096x4096*32 22016x4096*64 4096x22016*32 151936x4096*1 "},
        {"qwen3", "4096x4096*128 22016x4096*64 4096x22016*32 151936x4096*1 "},
        {"gemma2", "2048x2304*26 1024x2304*52 2304x2048*26 9216x2304*52 2304x9216*26 256000x2304*1 "},
        {"gemma3_text", "2048x2304*26 1024x2304*52 2304x2048*26 9216x2304*52 2304x9216*26 262208x2304*1 "},
        {"phi3", "9216x3072*32 3072x3072*32 16384x3072*32 3072x8192*32 32064x3072*1 "},
        {"gpt2", "2304x768b*12 768x768b*12 3072x768b*12 768x3072b*12 50257x768*1 "},
        {"deepseek_v3", "1536x7168*61 24576x1536*61 576x7168*61 32768x512*61 7168x16384*61 256x7168*58 "
                        "18432x7168*6 2048x7168*29812 7168x18432*3 7168x2048*14906 129280x7168*1 "},
        {"gpt_oss", "4096x2880b*36 512x2880b*72 2880x4096b*36 128x2880b*36 5760x2880b*4608 2880x2880b*4608 "
                    "201088x2880*1 "},
    };
    for (size_t i = 0; i < SC_COUNT(families); i++)
        cr_expect_str_eq(SIZES(config(families[i][0], "")), families[i][1], "%s", families[i][0]);
}

Test(model_config, null_is_not_the_same_as_omitted) {
    ASSERT_CONTAINS(SIZES(config("mistral", "\"num_key_value_heads\": null")), "4096x4096*128 ");
    ASSERT_CONTAINS(SIZES(config("deepseek_v3", "\"q_lora_rank\": null")), "24576x7168*61 576x7168*61 ");
}

Test(model_config, a_nested_and_untidy_config_reads_as_a_clean_one) {
    const char *clean = SHAPES(config("gemma3_text", "\"hidden_size\": 640, \"dtype\": \"float16\""));
    ASSERT_CONTAINS(clean, "q_proj,2048,640,1,f16,");
    test_write(
        "folder/config.json",
        "\xef\xbb\xbf{\"model_type\": \"gemma3\", \"hidden_size\": 7, \"torch_dtype\": \"float16\",\r\n"
        "\"a\": [\"\\\"NaN\\\\\", Infinity, -Infinity, NaN, 1000000000000000019884624838656],\r\n"
        "\"text_config\": {\"hidden_size\": 640.0}}");
    cr_expect_str_eq(SHAPES("folder"), clean);
}

Test(model_config, fusing_gives_the_gate_its_activation) {
    static const char *const cases[][3] = {
        {"llama", "", "gate_up_proj,11008,4096,1,bf16,,0,silu,32"},
        {"llama", "\"hidden_act\": \"gelu\"", "gate_up_proj,11008,4096,1,bf16,,0,gelu,32"},
        {"phi3", "", "gate_up_proj,8192,3072,1,bf16,,0,silu,32"},
        {"gemma2", "", "gate_up_proj,9216,2304,1,bf16,,0,gelu_tanh,26"},
        {"gemma2", "\"hidden_act\": \"gelu\", \"hidden_activation\": \"gelu_pytorch_tanh\"", ",gelu_tanh,26"},
        {"llama", "\"hidden_act\": \"relu\"", "gate_up_proj,22016,4096,1,bf16,,0,32"},
        {"gpt_oss", "\"hidden_act\": \"silu\"", "gate_up_proj,5760,2880,1,bf16,,1,4608"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const test_result result = TOOL_OK("shapes", config(cases[i][0], cases[i][1]), "--fuse");
        ASSERT_CONTAINS(result.out, cases[i][2]);
        cr_expect_eq(test_count(result.err, "only stacked") + test_count(result.out, ",glu,"), 1, "case %zu",
                     i);
    }
    ASSERT_CONTAINS(SHAPES(test_source_path("tests/fuzz/seeds/gguf/dense"), "--fuse"),
                    "gate_up_proj,1024,512,1,bf16,q4_k,0,silu,1");
}

Test(model_config, sharding_follows_the_heads) {
    cr_expect_str_eq(SIZES(config("mistral", ""), "--fuse", "--tp", "16"),
                     "512x4096*32 4096x256*32 896x4096*32 4096x896*32 2000x4096*1 ");
    ASSERT_CONTAINS(SIZES(config("phi3", "\"num_key_value_heads\": 2"), "--tp", "4"),
                    "960x3072*32 3072x768*32 4096x3072*32 ");
    ASSERT_CONTAINS(SIZES(config("deepseek_v3", ""), "--tp", "4"),
                    "1536x7168*61 6144x1536*61 576x7168*61 8192x512*61 7168x4096*61 256x7168*58 ");
    ASSERT_EXIT(RUN_TOOL("shapes", config("llama", "\"intermediate_size\": 1001"), "--tp", "2"), 2,
                "n=1001 does not divide by 2");
}

Test(model_config, quantisation_spares_the_head_and_what_is_excluded) {
    const char *rows = SHAPES(config(
        "llama", "\"quantization_config\": {\"quant_method\": \"fp8\", \"weight_block_size\": [128, 128],"
                 "\"modules_to_not_convert\": [\"mlp.gate\", \"layers.1\", \"model.layers.*.self_attn\"]}"));
    ASSERT_CONTAINS(rows, "o_proj,4096,4096,1,bf16,,0,,128\n");
    ASSERT_CONTAINS(rows, "up_proj,11008,4096,1,bf16,fp8,0,block,62\n");
    ASSERT_CONTAINS(rows, "lm_head,32000,4096,1,bf16,,0,,1\n");
    rows = SHAPES(config("gpt_oss", "\"quantization_config\": {\"quant_method\": \"mxfp4\"}"));
    cr_expect_eq(test_count(rows, "mxfp4"), 2);
}

/* `members` has ' for each quote. */
static const char *quantised(const char *members) {
    char *text = (char *)test_text("'quantization_config': {%s}", members);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return config("llama", text);
}

#define COMPRESSED(weights)                                                                            \
    "'quant_method': 'compressed-tensors', 'config_groups': {'a': {'targets': ['Linear'], 'weights': " \
    "{" weights "}}}"

Test(model_config, each_quantiser_has_its_formats_and_its_list_of_dense_layers) {
    static const char *const cases[][3] = {
        {"'quant_method': 'awq', 'group_size': 64", "o_proj,4096,4096,1,bf16,int4z_64,0,128\n"},
        {"'quant_method': 'gptq', 'group_size': -1, 'desc_act': true",
         "o_proj,4096,4096,1,bf16,int4,0,128\n"},
        {"'quant_method': 'fp8'", "o_proj,4096,4096,1,bf16,fp8,0,block,128\n"},
        {"'quant_method': 'fp8', 'weight_block_size': null", "o_proj,4096,4096,1,bf16,fp8,0,tensor,128\n"},
        {"'quant_method': 'modelopt', 'quant_algo': 'NVFP4', 'ignore': ['*self_attn*']",
         "o_proj,4096,4096,1,bf16,,0,,128\n", "down_proj,4096,11008,1,bf16,nvfp4,0,tensor,32\n"},
        {COMPRESSED("'num_bits': 4, 'group_size': 32") ", 'ignore': "
                                                       "['re:.*layers\\\\.(\\\\d|1[0-5])\\\\.self_attn.*']",
         "o_proj,4096,4096,1,bf16,,0,64\n", "lm_head,32000,4096,1,bf16,int4b_32,0,1\n"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *rows = SHAPES(quantised(cases[i][0]));
        for (size_t j = 1; j < 3 && cases[i][j]; j++)
            ASSERT_CONTAINS(rows, cases[i][j]);
    }
}

Test(model_config, a_quantisation_that_is_not_supported_is_skipped_in_a_list_and_refused_in_a_step) {
    static const char *const cases[][2] = {
        {"'quant_method': 'hqq'", "quant_method is 'hqq'"},
        {"'quant_method': 'gptq', 'bits': 8", "bits is 8, but only 4"},
        {"'quant_method': 'gptq', 'desc_act': true", "desc_act asks for act-order"},
        {"'quant_method': 'gptq', 'checkpoint_format': 'marlin'", "checkpoint_format is marlin"},
        {"'quant_method': 'awq', 'version': 'GEMV'", "version is GEMV"},
        {"'quant_method': 'fp8', 'weight_block_size': [64, 64]", "weight_block_size is not [128, 128]"},
        {"'quant_method': 'modelopt', 'quant_algo': 'W4A8_AWQ'", "quant_algo is W4A8_AWQ"},
        {COMPRESSED("'num_bits': 4, 'group_size': 128, 'actorder': 'group'"), "actorder asks for act-order"},
        {COMPRESSED("'num_bits': 8, 'strategy': 'channel'"), "num_bits is 8"},
        {COMPRESSED("'num_bits': 4, 'group_size': 128") ", 'transform_config': {'a': 1}",
         "transform_config is set"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *path = quantised(cases[i][0]);
        cr_expect_str_eq(sizes(ASSERT_EXIT(RUN_TOOL("shapes", path), 0, cases[i][1]).out), "32000x4096*1 ");
        ASSERT_EXIT(RUN_TOOL("shapes", path, "--step"), 2, cases[i][1]);
    }
    ASSERT_EXIT(RUN_TOOL("shapes",
                         quantised(COMPRESSED("'num_bits': 4, 'group_size': 32") ", 'ignore': ['re:(?!a)']")),
                2, "beyond the expressions that are understood");
}

Test(model_config, nothing_is_guessed) {
    static const char *const faults[][3] = {
        {"mamba", "",
         "config.json: the layers of model_type 'mamba' are not known; name the model's safetensors"},
        {"llama", "\"text_config\": {\"model_type\": \"llama4_text\"}", "'llama4_text' are not known"},
        {"llama", "\"hidden_size\": \"4096\"", "config.json: hidden_size must be a whole number"},
        {"llama", "\"hidden_size\": null", "hidden_size must be a whole number"},
        {"llama", "\"head_dim\": NaN", "head_dim must be a whole number"},
        {"llama", "\"vocab_size\": Infinity", "vocab_size must be a whole number"},
        {"llama", "\"num_attention_heads\": 0", "num_attention_heads must be at least 1"},
        {"llama", "\"head_dim\": 1073741824", "q_proj would have a size that is not from 1 to 2^30"},
        {"llama", "\"num_hidden_layers\": 1000000000", "beyond the limit of 1024"},
        {"llama", "\"mlp_bias\": \"no\"", "mlp_bias must be true or false"},
        {"llama", "\n\"a\": NaN, oops", "config.json: bad JSON at line 2, column 14"},
        {"deepseek_v3", "\"moe_layer_freq\": 2", "moe_layer_freq is known here only as 1"},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++)
        ASSERT_EXIT(RUN_TOOL("shapes", config(faults[i][0], faults[i][1])), 2, faults[i][2]);
    char *brackets = memset(test_allocate(1000002, 1), '[', 1000001);
    ASSERT_EXIT(RUN_TOOL("shapes", test_write("wide.json", brackets)), 2, "at most 1000000 values");
    brackets[10000] = '\0';
    ASSERT_EXIT(RUN_TOOL("shapes", test_write("deep.json", brackets)), 2, "depth");
}

/* ---- Real files ---- */

static const char *real_file(const char *name) {
    const char *path = test_source_path(test_text("../shared/models/%s", name));
    if (access(path, R_OK) != 0)
        cr_skip_test("../shared/models is not beside the source tree");
    return path;
}

Test(model_real, configs_give_the_expected_shapes) {
    char *rest = strchr(test_read(real_file("EXPECTED.tsv"), NULL), '\n') + 1;
    const char *model = "", *got = "";
    size_t rows = 0;
    while (*rest && strncmp(rest, "nemotron", strlen("nemotron")) != 0) {
        const char *cells[5];
        for (size_t i = 0; i < SC_COUNT(cells); i++)
            cells[i] = strsep(&rest, "\t\n");
        if (strcmp(model, cells[0]) != 0) {
            model = cells[0];
            got = test_text(" %s", SIZES(real_file(test_text("%s.json", model)), "--set", "bias=0"));
            rows += test_count(got, "*");
        }
        ASSERT_CONTAINS(got, test_text(" %sx%s*%s ", cells[2], cells[3], cells[4]));
        rows--;
    }
    cr_expect(*model && !rows, "there are shapes that are not expected");
    ASSERT_EXIT(RUN_TOOL("shapes", real_file("nemotron_h_56b.json")), 2, "'nemotron_h' are not known");
}

Test(model_real, tensor_files_give_their_models_shapes) {
    cr_expect_str_eq(SIZES(real_file("llama2_header_only.gguf")), SIZES(config("llama", "")));
    cr_expect_str_eq(SIZES(real_file("tiny_phi.safetensors")), "32x32b*8 37x32b*2 32x37b*2 1024x32*1 ");
}
