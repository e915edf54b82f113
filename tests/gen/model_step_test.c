/* The steps that the modules in templates/models/ write, and what they refuse. */
#include "tests/support/model.h"
#include "tests/support/reverser.h"

#include <unistd.h>

#define STEP(...) RUN_TOOL("shapes", "--step", __VA_ARGS__)
#define LIST(...) TOOL_OK("shapes", "--step", __VA_ARGS__).out
#define PROGRAM(...) LIST("--program", __VA_ARGS__)

static const char *config(const char *type, const char *more) {
    return test_write("config.json", test_text("{\"model_type\": \"%s\", \"num_hidden_layers\": 8%s%s}", type,
                                               *more ? ", " : "", more));
}

Test(model_step, a_layer_is_five_chained_launches) {
    cr_expect_str_eq(
        LIST(config("mistral", ""), "--batch", "8", "--context", "176"),
        "name,op,count\n"
        "embedding,embedding n=4096 batch=8 dtype=bf16,1\n"
        "qkv,linear n=6144 k=4096 batch=8 dtype=bf16 launch=chained norm=rms rounding=stepwise,8\n"
        "attention,rope_attention heads=32 kv_heads=8 head_size=128 batch=8 dtype=bf16 launch=chained "
        "pages=1 "
        "context=176 rotary=128,8\n"
        "o,linear n=4096 k=4096 batch=8 dtype=bf16 launch=chained residual=1 rounding=stepwise,8\n"
        "gate_up,linear n=14336 k=4096 batch=8 dtype=bf16 launch=chained norm=rms glu=silu "
        "rounding=stepwise,8\n"
        "down,linear n=4096 k=14336 batch=8 dtype=bf16 launch=chained residual=1 rounding=stepwise,8\n"
        "head,linear n=32000 k=4096 batch=8 dtype=bf16 launch=chained out=f32 norm=rms rounding=stepwise,1\n"
        "argmax,argmax n=32000 batch=8 dtype=f32 launch=chained,1\n"
        "advance,advance batch=8 launch=chained,1\n");
}

Test(model_step, only_post_norms_and_experts_take_more_launches) {
    static const struct {
        const char *type;
        size_t launches;
    } cases[] = {{"llama", 5},
                 {"qwen2", 5},
                 {"qwen3", 5},
                 {"phi3", 5},
                 {"gemma2", 7},
                 {"gemma3_text", 7},
                 {"mixtral", 8},
                 {"qwen3_moe", 8},
                 {"gpt_oss", 8},
                 {"qwen2_moe", 11},
                 {"qwen3_5_text", 5},
                 {"qwen3_5_moe_text", 8},
                 {"gemma4_unified_text", 7}};
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *path = config(cases[i].type, ""), *list = LIST(path);
        cr_expect_eq(test_count(PROGRAM(path), "; part body"), 1 + 8 * cases[i].launches, "%s",
                     cases[i].type);
        cr_expect_eq(test_count(list, "launch=chained"), test_count(list, "\n") - 2, "%s", list);
    }
}

Test(model_step, experts_are_listed_as_routed_problems_and_their_router_stays_dense) {
    const char *list = LIST(config("qwen3_moe", "\"mlp_only_layers\": [0]"), "--mix", "q4_k", "--batch", "8");
    ASSERT_CONTAINS(list, "\nrouter,linear n=128 k=2048 batch=8 dtype=bf16 launch=chained out=f32");
    ASSERT_CONTAINS(list, "\nroute,route experts=128 top_k=8 batch=8 dtype=f32 launch=chained,7\n");
    ASSERT_CONTAINS(list, "\nexperts_up,experts_up n=768 k=2048 experts=128 top_k=8 batch=8 dtype=bf16 "
                          "weights=q4_k launch=chained layout=repacked,7\n");
    ASSERT_CONTAINS(list, "\nexperts_down,experts_down n=2048 k=768 experts=128 top_k=8 batch=8 dtype=bf16 "
                          "weights=q4_k launch=chained layout=repacked residual=1,7\n");
    ASSERT_CONTAINS(list, "\ngate_up,linear n=6144 k=2048");
    list = LIST(config("gpt_oss", "\"quantization_config\": {\"quant_method\": \"mxfp4\"}"));
    ASSERT_CONTAINS(list,
                    "experts_up n=2880 k=2880 experts=128 top_k=4 batch=1 dtype=bf16 weights=mxfp4 bias=1");
    ASSERT_EXIT(STEP(config("gpt_oss", ""), "--mix", "q8_0"), 0,
                "the checkpoint's experts keep their format");
}

Test(model_step, a_shared_expert_that_is_like_the_others_joins_their_stacks) {
    ASSERT_CONTAINS(LIST(config("qwen3_5_moe_text", "")), "experts_up n=512 k=2048 experts=257 top_k=9 ");
}

Test(model_step, the_layers_of_gemma_4_have_their_own_heads_in_either_spelling) {
    const char *older =
        LIST(config("gemma4_text", "\"attention_k_eq_v\": true, \"num_global_key_value_heads\": 1"));
    ASSERT_CONTAINS(older, "heads=8 kv_heads=4 head_size=256 ");
    ASSERT_CONTAINS(older, "heads=8 kv_heads=1 head_size=512 ");
    ASSERT_CONTAINS(older, "\nqk,linear n=4608 ");
    const char *own = "{\"head_dim\": 512, \"num_key_value_heads\": 1}";
    const char *newer = config(
        "gemma4_text",
        test_text("\"attention_k_eq_v\": true, \"per_layer_config\": {\"5\": %s, \"07\": %s}", own, own));
    cr_expect_str_eq(LIST(newer), older);
    ASSERT_CONTAINS(TOOL_OK("shapes", newer).out, "\nk_proj,512,2304,1,bf16,,0,2\n");
}

Test(model_step, the_list_is_a_shape_list) {
    test_write("step.csv", LIST(REVERSER));
    ASSERT_CONTAINS(TOOL_OK("gen", "--shapes", "step.csv", "--arch", "cpu").out, "rope_attention heads=4");
}

Test(model_step, a_mix_has_the_formats_of_llama_cpp_and_is_repacked) {
    const char *list = LIST(config("mistral", ""), "--mix", "q4_k_m");
    static const char *const rows[][3] = {
        {"qkv,linear n=6144 k=4096", "q4_k", "4"},   {"qk,linear n=5120 k=4096", "q4_k", "4"},
        {"v,linear n=1024 k=4096", "q6_k", "4"},     {"down,linear n=4096 k=14336", "q6_k", "4"},
        {"down,linear n=4096 k=14336", "q4_k", "4"}, {"head,linear n=32000 k=4096", "q6_k", "1"},
    };
    for (size_t i = 0; i < SC_COUNT(rows); i++) {
        const char *row =
            strstr(list, test_text("\n%s batch=1 dtype=bf16 weights=%s ", rows[i][0], rows[i][1]));
        cr_assert(row, "%s in %s", rows[i][0], list);
        cr_expect_eq(strchr(row + 1, '\n')[-1], *rows[i][2], "%s", rows[i][0]);
    }
    cr_expect_eq(test_count(list, "layout=repacked"), test_count(list, ",linear"));
    list = LIST(config("llama", "\"hidden_size\": 576, \"num_attention_heads\": 9"), "--mix", "q4_k_m");
    ASSERT_CONTAINS(list, "o,linear n=576 k=576 batch=1 dtype=bf16 weights=q5_0 launch=chained residual=1");
    ASSERT_CONTAINS(list, "head,linear n=32000 k=576 batch=1 dtype=bf16 weights=q8_0");
    list = LIST(config("llama", "\"hidden_size\": 576, \"num_attention_heads\": 9"), "--mix", "q3_k_l");
    ASSERT_CONTAINS(list, "k=576 batch=1 dtype=bf16 weights=q4_0");
    ASSERT_CONTAINS(list, "o,linear n=576 k=576 batch=1 dtype=bf16 weights=q5_1");
    ASSERT_EXIT(STEP(config("mistral", ""), "--mix", "iq2_s"), 0, "iq2_s has no quantiser");
    list = LIST(config("mistral", ""), "--mix", "q2_k_m");
    ASSERT_CONTAINS(list, "qk,linear n=5120 k=4096 batch=1 dtype=bf16 weights=q2_k");
    ASSERT_CONTAINS(list, "v,linear n=1024 k=4096 batch=1 dtype=bf16 weights=q4_k");
    ASSERT_CONTAINS(list, "down,linear n=4096 k=14336 batch=1 dtype=bf16 weights=q3_k");
}

Test(model_step, older_and_newer_spellings_of_rope_give_the_same_step) {
    static const char *const cases[][3] = {
        {"qwen2", "\"rope_theta\": 5e5, \"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4}",
         "\"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 4.0, \"rope_theta\": 500000}"},
        {"gemma3_text",
         "\"rope_local_base_freq\": 50, \"rope_scaling\": {\"rope_type\": \"linear\", \"factor\": 8}",
         "\"rope_parameters\": {\"sliding_attention\": {\"rope_theta\": 50}, "
         "\"full_attention\": {\"rope_type\": \"linear\", \"factor\": 8, \"rope_theta\": 1e6}}"},
        {"phi3",
         "\"head_dim\": 8, \"rope_scaling\": {\"type\": \"su\", \"short_factor\": [1, 2, 3, 4], "
         "\"long_factor\": [5, 6, 7, 8]}",
         "\"head_dim\": 8, \"rope_parameters\": {\"rope_type\": \"longrope\", \"short_factor\": [1, 2, 3, "
         "4], "
         "\"long_factor\": [5, 6, 7, 8]}"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        const char *older = strstr(PROGRAM(config(cases[i][0], cases[i][1])), "\nweight ");
        cr_expect_str_eq(older, strstr(PROGRAM(config(cases[i][0], cases[i][2])), "\nweight "));
        cr_expect_str_neq(older, strstr(PROGRAM(config(cases[i][0], "")), "\nweight "));
    }
}

Test(model_step, what_a_config_asks_for_and_a_step_does_not_do_is_refused_by_name) {
    static const char *const cases[][3] = {
        {"falcon", "", "no step for the model_type 'falcon', only for gemma2,"},
        {"deepseek_v3", "", "no step for the model_type 'deepseek_v3'"},
        {"qwen3_moe", "\"mlp_only_layers\": [\"0\"]", "mlp_only_layers must list whole numbers"},
        {"mixtral", "\"num_experts_per_tok\": 9", "top_k=9 is not between 1 and experts=8"},
        {"paligemma", "\"text_config\": {\"model_type\": \"gemma2\"}", "model_type 'paligemma'"},
        {"llama", "\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2}",
         "rope_scaling.type is 'dynamic'"},
        {"llama", "\"rope_scaling\": {\"type\": \"linear\"}", "rope_scaling.factor is missing"},
        {"qwen2", "\"rope_scaling\": {\"mrope_section\": [1]}", "rope_scaling.mrope_section is a setting"},
        {"phi3", "\"rope_scaling\": {\"type\": \"longrope\", \"short_factor\": [1]}", "must list 48 numbers"},
        {"llama", "\"partial_rotary_factor\": 0.5", "partial_rotary_factor is 0.5"},
        {"llama", "\"hidden_act\": \"relu\"", "hidden_act is 'relu'"},
        {"llama", "\"sliding_window\": 8", "sliding_window asks for"},
        {"llama", "\"quantization_config\": {\"quant_method\": \"hqq\"}", "quant_method is 'hqq'"},
        {"llama", "\"head_dim\": 520", "a head has 520 values"},
        {"gemma4_text", "\"num_kv_shared_layers\": 3", "leaves layer 5 no earlier cache of its kind"},
        {"gemma4_text", "\"per_layer_config\": {\"5\": {\"hidden_size\": 8}}",
         "per_layer_config.5.hidden_size is a setting"},
        {"gemma4_text", "\"use_bidirectional_attention\": \"all\"", "use_bidirectional_attention asks for"},
        {"qwen3_5_text", "\"linear_conv_kernel_dim\": 3", "linear_conv_kernel_dim asks for"},
        {"llama", "\"num_key_value_heads\": 5", "32 heads cannot share 5"},
        {"llama", "\"rms_norm_eps\": \"1e-5\"", "rms_norm_eps must be a number"},
        {"llama", "\"torch_dtype\": \"int8\"", "dtype is 'int8'"},
        {"qwen3", "\"num_hidden_layers\": 1, \"layer_types\": [\"linear_attention\"]",
         "has 'linear_attention'"},
        {"gemma3_text", "\"use_bidirectional_attention\": true", "use_bidirectional_attention asks for"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++)
        ASSERT_EXIT(STEP(config(cases[i][0], cases[i][1])), 2, cases[i][2]);
}

Test(model_step, so_is_what_gguf_metadata_asks_for) {
    static const char *const cases[][3] = {
        {"general.architecture", "falcon", "no step for the architecture 'falcon'"},
        {"llama.expert_count", "8", "llama.expert_used_count is missing"},
        {"llama.expert_used_count", "2", "asks for experts in an architecture that has none"},
        {"llama.attention.max_alibi_bias", "8.0", "llama.attention.max_alibi_bias is a setting"},
        {"llama.attention.value_length", "32", "values of another size"},
        {"llama.rope.scaling.type", "other", "llama.rope.scaling.type is 'other'"},
    };
    for (size_t i = 0; i < SC_COUNT(cases); i++) {
        test_gguf_model model = test_reverser_as_gguf("llama", true);
        test_gguf_set(&model, cases[i][0], cases[i][1]);
        ASSERT_EXIT(STEP(test_gguf_write("model.gguf", &model)), 2, cases[i][2]);
    }
}

Test(model_step, a_tensor_that_is_missing_misshapen_unreadable_or_spare_is_named) {
    ASSERT_EXIT(STEP(test_reverser_with("a", "\"num_hidden_layers\": 3")), 2,
                "the tensor model.layers.2.input_layernorm.weight is missing");
    ASSERT_EXIT(STEP(test_reverser_with("b", "\"intermediate_size\": 48")), 2,
                "gate_proj.weight is 32 x 32, but the model's settings make it 48 x 32");
    ASSERT_EXIT(STEP(test_reverser_with("c", "\"num_hidden_layers\": 1")), 2,
                "no use for the tensor model.layers.1.input_layernorm.weight, or for 8 more");
    cr_assert_eq(unlink(test_scratch("c/config.json")), 0);
    ASSERT_EXIT(STEP("c"), 2, "a step needs the model's config.json");
    test_gguf_model model = test_reverser_as_gguf("llama", true);
    test_gguf_find(&model, "blk.1.ffn_down.weight")->type = GGUF_Q8_1;
    ASSERT_EXIT(STEP(test_gguf_write("model.gguf", &model)), 2, "blk.1.ffn_down.weight is in q8_1");
}

Test(model_step, options_that_do_not_fit_are_refused) {
    ASSERT_EXIT(STEP(REVERSER, "--context", "65"), 2, "a context of 65 is above the model's limit of 64");
    ASSERT_EXIT(STEP(REVERSER, "--batch", "0"), 2, "--batch takes");
    ASSERT_EXIT(STEP(REVERSER, "--mix", "q3_k_x"), 2, "--mix q3_k_x is not one of bf16, f16,");
    ASSERT_EXIT(STEP(REVERSER, "--tp", "2"), 2, "--step does not go with");
    ASSERT_EXIT(STEP(REVERSER, REVERSER), 2, "a step is that of one model");
    ASSERT_EXIT(RUN_TOOL("shapes", REVERSER, "--mix", "q8_0"), 2, "need --step");
    ASSERT_EXIT(RUN_TOOL("shapes", REVERSER, "--program"), 2, "--program needs --step");
    ASSERT_EXIT(STEP(REVERSER, "--mix", "q4_k"), 0,
                "rows of 32 are not whole blocks of q4_k, so they are in q5_0");
}

Test(model_step, an_architecture_may_come_from_outside_the_tree) {
    const char *model = test_reverser_with("model", "\"model_type\": \"mine\", \"mirrored\": false");
    test_write("own/models/mine.lua", "return require('pieces.model.decoder')({ contract = 1,\n"
                                      "    read_config = function(settings)\n"
                                      "        settings:allow_only('mirrored', false, 'a mirror') end })");
    ASSERT_EXIT(STEP(model), 2, "no step for the model_type 'mine'");
    cr_expect_str_eq(TOOL_OK("decode", model, "--templates", "own", "--device", "cpu", "--tokens",
                             REVERSER_PROMPT, "--stop")
                         .out,
                     REVERSER_ANSWER);
    model = test_reverser_with("model", "\"model_type\": \"mine\", \"mirrored\": true");
    ASSERT_EXIT(STEP(model, "--templates", "own"), 2, "mirrored asks for a mirror");
    test_write("own/models/mine.lua",
               "return require('pieces.model.decoder')({ contract = 1, qk_nrom = true })");
    const test_result result = STEP(model, "--templates", "own");
    cr_expect_neq(result.exit_code, 0);
    ASSERT_CONTAINS(result.err, "has no field 'qk_nrom'");
}
