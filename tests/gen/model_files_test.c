/* `shapes` on GGUF and safetensors files. */
#include "tests/support/model.h"

#include "modelfile/readers.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define ATTENTION                                                                                      \
    "token_embd.weight 14 1001x512", "blk.0.attn_norm.weight 0 512", "blk.0.attn_q.weight 12 512x512", \
        "blk.0.attn_k.weight 12 128x512", "blk.0.attn_v.weight 12 128x512",                            \
        "blk.0.attn_output.weight 1 512x512"
#define MLP \
    "blk.0.ffn_gate.weight 8 768x512", "blk.0.ffn_up.weight 8 768x512", "blk.0.ffn_down.weight 12 512x768"

static const char whole[] = "q_proj,512,512,1,bf16,q4_k,0,1\n"
                            "k_proj/v_proj,128,512,1,bf16,q4_k,0,2\n"
                            "o_proj,512,512,1,f16,,0,1\n"
                            "gate_proj/up_proj,768,512,1,bf16,q8_0,0,2\n"
                            "down_proj,512,768,1,bf16,q4_k,0,1\n"
                            "lm_head,1001,512,1,bf16,q6_k,0,1\n";

Test(model_files, gguf_gives_formats_counts_and_the_tied_head) {
    test_write_gguf("no ending", 0, TENSORS(ATTENTION, MLP));
    cr_expect_str_eq(SHAPES("no ending"), whole);
    test_write_gguf("untied.gguf", 0, TENSORS(ATTENTION, "output.weight 8 1001x512"));
    cr_expect_str_eq(strstr(SHAPES("untied.gguf"), "lm_head"), "lm_head,1001,512,1,bf16,q8_0,0,1\n");
}

Test(model_files, any_part_of_a_split_gguf_stands_for_all) {
    const char *first = test_write_gguf("m/x-00001-of-00002.gguf", 2, TENSORS(ATTENTION));
    ASSERT_EXIT(RUN_TOOL("shapes", first), 2, "x-00002-of-00002.gguf: No such file");
    cr_expect_str_eq(SHAPES(test_write_gguf("m/x-00002-of-00002.gguf", 2, TENSORS(MLP))), whole);
    cr_expect_str_eq(SHAPES("m"), whole);
    ASSERT_EXIT(RUN_TOOL("shapes", test_write_gguf("m/y.gguf", 2, TENSORS(MLP))), 2, "one of 2 parts");
    ASSERT_EXIT(RUN_TOOL("shapes", "m"), 2, "holds both x-00001-of-00002.gguf and y.gguf");
}

Test(model_files, fusing_keeps_blocks_and_formats_apart) {
    test_write_gguf("m.gguf", 0,
                    TENSORS("blk.0.attn_q.weight 12 512x512", "blk.0.attn_k.weight 12 128x512",
                            "blk.0.attn_v.weight 14 128x512", "blk.1.attn_q.weight 12 512x512",
                            "blk.1.attn_k.weight 12 128x512", "blk.1.attn_v.weight 12 128x512",
                            "blk.1.ffn_gate_exps.weight 8 16x64x512", "blk.1.ffn_up_exps.weight 8 16x64x512",
                            "blk.1.ffn_gate_shexp.weight 8 96x512", "blk.1.ffn_up_shexp.weight 8 96x512"));
    ASSERT_EXIT(RUN_TOOL("shapes", "m.gguf", "--fuse"), 0, "blk.0.attn_q: not fused");
    cr_expect_str_eq(SHAPES("m.gguf", "--fuse"), "q_proj,512,512,1,bf16,q4_k,0,1\n"
                                                 "k_proj,128,512,1,bf16,q4_k,0,1\n"
                                                 "v_proj,128,512,1,bf16,q6_k,0,1\n"
                                                 "qkv_proj,768,512,1,bf16,q4_k,0,1\n"
                                                 "expert.gate_up_proj,192,512,1,bf16,q8_0,0,1\n"
                                                 "expert.gate_up_proj,128,512,1,bf16,q8_0,0,16\n");
}

Test(model_files, sharding_cuts_neither_a_head_nor_a_block) {
    test_write_gguf("a.gguf", 0, TENSORS(ATTENTION));
    cr_expect_str_eq(SHAPES("a.gguf", "--tp", "4", "--fuse"), "qkv_proj,256,512,1,bf16,q4_k,0,1\n"
                                                              "o_proj,512,128,1,f16,,0,1\n"
                                                              "lm_head,251,512,1,bf16,q6_k,0,1\n");
    ASSERT_EXIT(RUN_TOOL("shapes", "a.gguf", "--tp", "16"), 2, "over 16 ranks: blk.0.attn_q: 8 heads");
    ASSERT_EXIT(RUN_TOOL("shapes", test_write_gguf("m.gguf", 0, TENSORS(MLP)), "--tp", "2"), 2,
                "blk.0.ffn_down: k=384 is not a multiple of 256");
    test_write_safetensors("s", TENSORS("l.0.q_proj.weight F16 64x64"));
    ASSERT_EXIT(RUN_TOOL("shapes", "s", "--tp", "2"), 2, "number of attention heads");
}

/* As Gemma 4 has them: 16 heads of 256 with 8 for keys, and then 16 of 512 with 1. */
Test(model_files, layers_may_differ_in_their_heads) {
    static const char expected[] = "q_proj/k_proj,512,64,1,f16,,0,2\nq_proj/k_proj,256,64,1,f16,,0,2\n";
    static const char *const configs[] = {
        "'per_layer_config': {'01': {'num_key_value_heads': 1}}",
        "'layer_types': ['sliding_attention', 'full_attention'], 'num_global_key_value_heads': 1",
    };
    test_write_safetensors("m/model.safetensors",
                           TENSORS("l.0.attn.q_proj.weight F16 4096x64", "l.0.attn.k_proj.weight F16 2048x64",
                                   "l.1.attn.q_proj.weight F16 8192x64",
                                   "l.1.attn.k_proj.weight F16 512x64"));
    for (size_t i = 0; i < SC_COUNT(configs); i++) {
        char *config = test_text("{'text_config': {'num_attention_heads': 16, 'num_key_value_heads': 8, %s}}",
                                 configs[i]);
        for (char *quote = config; (quote = strchr(quote, '\''));)
            *quote = '"';
        test_write("m/config.json", config);
        cr_expect_str_eq(SHAPES("m", "--tp", "16"), expected);
    }
    const sc_buffer gguf =
        test_gguf_with_heads(16, (const uint32_t[]){8, 1, 0},
                             TENSORS("blk.0.attn_q.weight 1 4096x64", "blk.0.attn_k.weight 1 2048x64",
                                     "blk.1.attn_q.weight 1 8192x64", "blk.1.attn_k.weight 1 512x64"));
    cr_expect_str_eq(SHAPES(test_write_bytes("m.gguf", gguf.data, gguf.size), "--tp", "16"), expected);
}

Test(model_files, what_only_looks_like_attention_is_left_whole_and_nothing_in_silence) {
    test_write_safetensors("m/model.safetensors",
                           TENSORS("l.0.self_attn.indexer.wk.weight F16 128x64",
                                   "l.0.mha.in_proj_weight F16 192x64", "l.0.embed_proj.weight F16 32x64"));
    test_write("m/config.json", "{\"num_attention_heads\": 64}");
    const test_result result = TOOL_OK("shapes", "m", "--tp", "4");
    ASSERT_CONTAINS(result.out, "\nwk,128,64,1,f16,,0,1\nembed_proj,32,64,");
    ASSERT_CONTAINS(result.err, "left whole");
    ASSERT_CONTAINS(result.err, "l.0.mha.in_proj_weight: skipped, as the name does not mark it");
    test_write_gguf("m.gguf", 0, TENSORS("blk.0.attn_qkv.weight 1 768x64", "blk.0.ssm_out.weight 1 64x256"));
    ASSERT_CONTAINS(SHAPES("m.gguf", "--tp", "2"), "qkv_proj,768,64,");
}

Test(model_files, an_unsupported_format_is_named_and_skipped) {
    test_write_gguf("m.gguf", 0,
                    TENSORS(ATTENTION, MLP, "blk.1.ffn_up.weight 19 768x512",
                            "blk.2.ffn_up.weight 19 768x512", "blk.1.ffn_down.weight 777 512x768"));
    const test_result result =
        ASSERT_EXIT(RUN_TOOL("shapes", "m.gguf"), 0, "blk.1.ffn_up and 1 more: skipped");
    ASSERT_CONTAINS(result.err, "iq1_s");
    ASSERT_CONTAINS(result.err, "gguf_type_777");
    cr_expect_str_eq(strchr(result.out, '\n') + 1, whole);
    test_write_safetensors("gptq", TENSORS("l.0.q_proj.qweight I32 8x64", "l.0.q_proj.scales F16 1x64"));
    ASSERT_CONTAINS(ASSERT_EXIT(RUN_TOOL("shapes", "gptq"), 2, "GPTQ").err, "no weight is a matrix");
}

Test(model_files, an_index_names_the_shards_and_a_config_the_rest) {
    test_write_safetensors("m/a.safetensors",
                           TENSORS("model.embed_tokens.weight F16 999x256",
                                   "model.layers.0.self_attn.q_proj.weight F8_E4M3 300x256"));
    test_write_safetensors("m/b.safetensors",
                           TENSORS("model.layers.0.self_attn.q_proj.weight_scale_inv F32 3x2",
                                   "model.layers.0.self_attn.q_proj.bias F16 300",
                                   "model.layers.0.mlp.up_proj.weight F8_E4M3 64x256",
                                   "model.layers.0.mlp.up_proj.weight_scale F32 64x1",
                                   "model.layers.0.mlp.down_proj.weight F8_E4M3 256x64",
                                   "model.layers.0.mlp.down_proj.weight_scale F32",
                                   "vision_tower.layers.0.fc1.weight F16 7x7",
                                   "model.layers.0.conv1d.weight F16 8x1x4"));
    test_write("m/config.json",
               "{\"model_type\": \"new\", \"torch_dtype\": \"float16\", \"tie_word_embeddings\": false}");
    const char *wanted = "q_proj,300,256,1,f16,fp8,1,block,1\nup_proj,64,256,1,f16,fp8,0,row,1\n"
                         "down_proj,256,64,1,f16,fp8,0,tensor,1\n";
    cr_expect_str_eq(SHAPES("m"), wanted);
    test_write_safetensors("m/consolidated.safetensors", TENSORS("model.embed_tokens.weight F16 999x256"));
    ASSERT_EXIT(RUN_TOOL("shapes", "m"), 2, "model.embed_tokens.weight comes twice");
    const char *index = "m/model.safetensors.index.json";
    test_write(index, "{\"weight_map\": {\"x\": \"a.safetensors\", \"y\": \"b.safetensors\"}}");
    cr_expect_str_eq(SHAPES("m/"), wanted);
    cr_expect_str_eq(SHAPES("m/a.safetensors"), wanted);
    cr_expect_str_eq(SHAPES(index), wanted);
    test_write(index, "{\"weight_map\": {\"x\": \"../a.safetensors\"}}");
    ASSERT_EXIT(RUN_TOOL("shapes", "m"), 2, "must name files in the same folder");
    test_write(index, "{\"weight_map\": {\"x\": \"pipe\"}}");
    cr_assert_eq(mkfifo(test_scratch("m/pipe"), 0600), 0);
    ASSERT_EXIT(RUN_TOOL("shapes", "m"), 2, "m/pipe: this is not a regular file");
}

Test(model_files, transposed_and_stacked_weights_are_told_by_the_width) {
    test_write_safetensors("gpt2", TENSORS("wte.weight F32 99x32", "wpe.weight F32 10x32",
                                           "h.0.attn.bias F32 1x1x9x9", "h.0.attn.c_attn.weight F32 32x96",
                                           "h.0.mlp.c_proj.weight F32 128x32"));
    test_write_safetensors("bigcode", TENSORS("wte.weight F32 99x32", "h.0.attn.c_attn.weight F32 96x32",
                                              "h.0.mlp.c_proj.weight F32 32x128"));
    cr_expect_str_eq(SHAPES("gpt2"),
                     "qkv_proj,96,32,1,f32,,0,1\ndown_proj,32,128,1,f32,,0,1\nlm_head,99,32,1,f32,,0,1\n");
    cr_expect_str_eq(SHAPES("bigcode"), SHAPES("gpt2"));
    ASSERT_EXIT(RUN_TOOL("shapes", "gpt2"), 0, "the embedding table is taken to be");
    test_write_safetensors(
        "oss", TENSORS("embed_tokens.weight BF16 99x64", "l.0.experts.gate_up_proj_blocks U8 4x192x2x16",
                       "l.0.experts.gate_up_proj_scales U8 4x192x2",
                       "l.0.experts.gate_up_proj_bias BF16 4x192", "l.0.experts.down_proj BF16 4x96x64"));
    cr_expect_str_eq(SHAPES("oss"),
                     "expert.gate_up_proj,192,64,1,bf16,mxfp4,1,4\nexpert.down_proj,64,96,1,bf16,,0,4\n"
                     "lm_head,99,64,1,bf16,,0,1\n");
}

Test(model_files, the_output_is_a_shape_list_and_model_reads_the_same) {
    test_write_safetensors("m", TENSORS("l.0.=cmd|'x',\\u001b.weight F16 17x40",
                                        "l.0.gate_proj.weight F16 8x40", "l.0.up_proj.weight F16 8x40"));
    const char *list = TOOL_OK("shapes", "m", "--fuse", "--batch", "1,8").out;
    cr_expect_str_eq(
        list, "name,n,k,batch,dtype,weights,bias,count\ngate_up_proj,16,40,1,f16,,0,1\n"
              "gate_up_proj,16,40,8,f16,,0,1\n_cmd__x___,17,40,1,f16,,0,1\n_cmd__x___,17,40,8,f16,,0,1\n");
    const char *source =
        TOOL_OK("gen", "--arch", "cpu", "--set", "dtype=bf16", "--shapes", test_write("m.csv", list)).out;
    ASSERT_CONTAINS(source, "linear n=16 k=40 batch=8 dtype=bf16");
    cr_expect_str_eq(
        TOOL_OK("gen", "--arch", "cpu", "--set", "dtype=bf16", "--model", "m", "--fuse", "--batch", "1,8")
            .out,
        source);
    ASSERT_EXIT(RUN_TOOL("gen", "--shapes", "m.csv", "--fuse"), 2, "need a model");
    ASSERT_EXIT(RUN_TOOL("shapes", "m", "--batch", "0"), 2, "--batch takes a whole number");
    ASSERT_EXIT(RUN_TOOL("shapes"), 2, "shapes needs a model");
}

Test(model_files, a_hundred_gigabytes_are_not_read) {
    const char *const paths[] = {
        test_write_gguf("big.gguf", 0, TENSORS(MLP)),
        test_write_safetensors("big.safetensors", TENSORS("up_proj.weight F16 768x512"))};
    for (size_t i = 0; i < SC_COUNT(paths); i++) {
        if (truncate(paths[i], INT64_C(100000000000)) != 0)
            cr_skip_test("the scratch folder cannot hold a sparse file of 100 GB");
        ASSERT_CONTAINS(SHAPES(paths[i]), "up_proj,768,512");
    }
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    cr_expect_lt(used.ru_utime.tv_sec + used.ru_stime.tv_sec, 2);
    cr_expect_lt(used.ru_maxrss, 100000, "%ld kB", used.ru_maxrss);
}

static shapecut_status read_bytes(char *bytes, size_t size) {
    shapecut_model *model = NULL;
    ASSERT_OK(sc_model_create("bytes", &model));
    int64_t parts = 0;
    FILE *file = sc_needed(fmemopen(bytes, size, "r"));
    shapecut_status status = sc_gguf_read(file, model->path, model, &parts);
    if (status == SHAPECUT_OK)
        status = sc_model_sort_tensors(model);
    fclose(file);
    shapecut_model_close(model);
    return status;
}

Test(model_files, a_gguf_header_that_is_cut_or_damaged_is_survived) {
    const sc_buffer file = test_gguf(0, TENSORS(ATTENTION));
    ASSERT_OK(read_bytes(file.data, file.size));
    size_t refused = 0;
    for (size_t i = 1; i < file.size; i++) {
        ASSERT_FAILS(read_bytes(file.data, i), SHAPECUT_ERROR_INVALID, "the file ends inside its header");
        file.data[i] = (char)~file.data[i];
        refused += read_bytes(file.data, file.size) == SHAPECUT_ERROR_INVALID;
        file.data[i] = (char)~file.data[i];
    }
    cr_expect_gt(refused, file.size / 4);
}

Test(model_files, faults_name_the_file_and_the_cause) {
    const char *const faults[][2] = {
        {test_write_bytes("v1", "GGUF\1\0\0\0", 8), "v1: this is GGUF version 1"},
        {test_write_bytes("be", "GGUF\0\0\0\3", 8), "be: this GGUF file is big-endian"},
        {test_write_bytes("many", "GGUF\3\0\0\0\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0", 24),
         "at most 1000000 tensors"},
        {test_write_gguf("wide", 0, TENSORS("a.weight 0 2x1073741825")),
         "tensor a.weight: a size of 1073741825"},
        {test_write_gguf("deep", 0, TENSORS("a.weight 0 1x1x1x1x1x1x1x1x1")), "has 9 axes"},
        {test_write_gguf("long", 0, TENSORS(test_text("%0300d 0 1", 0))), "name has at most 256 bytes"},
        {test_write("page.gguf", "<html>"), "page.gguf: the file does not start with 'GGUF'"},
        {test_write("page.safetensors", "<html></html>"), "page.safetensors: this is no safetensors file"},
        {test_write("lfs.safetensors", "version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"},
        {test_write("pytorch_model.bin", "PK\3\4"), "name the config.json"},
        {test_write_bytes("cut", "\x40\0\0\0\0\0\0\0{", 9), "cut: the file ends inside its header"},
        {test_write_safetensors_header("none", "{}"), "none: there are no tensors"},
        {test_write_safetensors_header("minus", "{\"w\":{\"dtype\":\"F16\",\"shape\":[-1]}}"),
         "tensor w needs"},
        {test_write_safetensors_header("bad", "{\"w\":"), "bad: bad JSON at line 1"},
        {test_write("empty", ""), "empty: the file is empty"},
        {"missing", "missing: No such file"},
    };
    for (size_t i = 0; i < SC_COUNT(faults); i++)
        cr_expect_str_empty(ASSERT_EXIT(RUN_TOOL("shapes", faults[i][0]), 2, faults[i][1]).out);
}
