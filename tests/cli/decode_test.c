/* `decode` and `build --step` on a trained model, whose answer depends on every part of the step. */
#include "tests/support/reverser.h"

#include <stdlib.h>
#include <unistd.h>

#define DECODE(...) RUN_TOOL("decode", "--device", "cpu", __VA_ARGS__)
#define ANSWER(...) ASSERT_EXIT(DECODE("--tokens", REVERSER_PROMPT, "--count", "7", __VA_ARGS__), 0, "").out

Test(decode, one_llama_as_safetensors_and_as_gguf_gives_the_same_tokens) {
    cr_expect_str_eq(ANSWER(REVERSER), REVERSER_ANSWER);
    test_gguf_model model = test_reverser_as_gguf("llama", true);
    cr_expect_str_eq(ANSWER(test_gguf_write("llama.gguf", &model)), REVERSER_ANSWER);
    model = test_reverser_as_gguf("qwen2", false);
    cr_expect_str_eq(ANSWER(test_gguf_write("qwen2.gguf", &model)), REVERSER_ANSWER);
    model = test_reverser_as_gguf("llama", false); /* so the pairing shows in the answer */
    cr_expect_str_neq(ANSWER(test_gguf_write("wrong.gguf", &model)), REVERSER_ANSWER);
}

Test(decode, formats_may_differ_within_a_layer) {
    static const char *const quantised[] = {"blk.0.attn_v.weight", "blk.1.attn_k.weight",
                                            "blk.0.ffn_up.weight", "token_embd.weight"};
    test_gguf_model model = test_reverser_as_gguf("llama", true);
    for (size_t i = 0; i < SC_COUNT(quantised); i++)
        test_gguf_find(&model, quantised[i])->type = GGUF_Q8_0;
    test_gguf_find(&model, "blk.1.ffn_gate.weight")->type = GGUF_F32;
    cr_expect_str_eq(ANSWER(test_gguf_write("mixed.gguf", &model)), REVERSER_ANSWER);
}

Test(decode, a_gguf_files_divisors_scale_its_rope) {
    test_gguf_model model = test_reverser_as_gguf("llama", true);
    test_gguf_set(&model, "llama.rope.scaling.factor", "8.0");
    cr_expect_str_neq(ANSWER(test_gguf_write("slow.gguf", &model)), REVERSER_ANSWER);
    test_gguf_add(&model, "rope_freqs.weight", 8, 0.125F);
    cr_expect_str_eq(ANSWER(test_gguf_write("undone.gguf", &model)), REVERSER_ANSWER);
}

Test(decode, it_prints_as_many_tokens_as_asked_unless_told_to_stop) {
    const char *all = ASSERT_EXIT(DECODE(REVERSER, "--tokens", REVERSER_PROMPT), 0, "").out;
    cr_expect_eq(test_count(all, ","), 15);
    cr_expect_str_eq(ASSERT_EXIT(DECODE(REVERSER, "--tokens", REVERSER_PROMPT, "--stop"), 0, "").out,
                     REVERSER_ANSWER);
}

Test(decode, a_pack_from_the_config_alone_serves_that_model_and_no_other) {
    TOOL_OK("build", "--model", test_text("%s/config.json", REVERSER), "--step", "--arch", "cpu", "-o",
            "step.pack");
    setenv("SHAPECUT_CXX", "/no/compiler", 1);
    cr_expect_str_eq(ANSWER(REVERSER, "--pack", "step.pack"), REVERSER_ANSWER);
    const char *other = test_reverser_with("other", "\"rms_norm_eps\": 0.01");
    ASSERT_EXIT(DECODE(other, "--tokens", "1", "--pack", "step.pack"), 2, "rms_norm_eps");
}

Test(decode, a_mix_is_quantised_as_it_is_loaded) {
    cr_expect_str_eq(ANSWER(REVERSER, "--mix", "q8_0"), REVERSER_ANSWER);
}

Test(decode, a_quantised_file_may_be_given_another_format) {
    test_gguf_model model = test_reverser_as_gguf("llama", true);
    test_gguf_find(&model, "blk.0.attn_v.weight")->type = GGUF_Q8_0;
    cr_expect_str_eq(ANSWER(test_gguf_write("model.gguf", &model), "--mix", "q5_1"), REVERSER_ANSWER);
}

Test(decode, a_pack_refuses_a_file_with_a_tensor_that_its_own_lacked) {
    test_gguf_model model = test_reverser_as_gguf("llama", true);
    TOOL_OK("build", "--model", test_gguf_write("model.gguf", &model), "--step", "--arch", "cpu", "-o",
            "step.pack");
    test_gguf_add(&model, "rope_freqs.weight", 8, 2);
    ASSERT_EXIT(DECODE(test_gguf_write("scaled.gguf", &model), "--tokens", "1", "--pack", "step.pack"), 2,
                "has the tensor rope_freqs.weight");
}

Test(gpu_decode, the_command_that_ends_the_quickstart) {
    test_need_gpu();
    test_need_nvrtc();
    cr_expect_str_eq(
        TOOL_OK("decode", REVERSER, "--tokens", REVERSER_PROMPT, "--stop", "--device", "gpu").out,
        REVERSER_ANSWER);
}

Test(decode, faults_are_named) {
    ASSERT_EXIT(DECODE(REVERSER), 2, "needs the prompt's token ids");
    ASSERT_EXIT(DECODE("--tokens", "1"), 2, "needs one model");
    ASSERT_EXIT(DECODE(REVERSER, "--tokens", "1,x"), 2, "--tokens takes a whole number");
    ASSERT_EXIT(DECODE(REVERSER, "--tokens", "1", "--count", "0"), 2, "--count takes a whole number");
    ASSERT_EXIT(DECODE(REVERSER, "--tokens", "1", "--pack", "a", "--mix", "q8_0"), 2,
                "do not go with --pack");
    ASSERT_EXIT(DECODE(REVERSER, "--tokens", "1,16"), 2, "16");
    ASSERT_EXIT(DECODE(REVERSER, "--tokens", "1", "--count", "64"), 2, "64");
    ASSERT_EXIT(DECODE(test_text("%s/config.json", REVERSER), "--tokens", "1"), 2, "a config has no weights");
    const char *cut = test_reverser_with("cut", "");
    cr_assert_eq(truncate(test_scratch("cut/model.safetensors"), 40000), 0);
    setenv("SHAPECUT_CXX", "/no/compiler", 1);
    ASSERT_EXIT(DECODE(cut, "--tokens", "1"), 2, "cut off");
}
