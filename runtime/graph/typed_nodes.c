/* The typed calls that add an op to a graph. */
#include "runtime/base/sized.h"
#include "runtime/graph/graph.h"

shapecut_status shapecut_graph_linear(shapecut_graph *graph, const shapecut_linear_node *node) {
    shapecut_linear_node given;
    sc_problem problem;
    SC_TRY(SC_READ_SIZED(shapecut_linear_node, epsilon, node, &given));
    SC_TRY(sc_problem_begin(&problem, "linear"));
    const char *const words[][2] = {{"scales", given.scaling},
                                    {"layout", given.layout},
                                    {"norm", given.norm},
                                    {"glu", given.glu},
                                    {"rounding", given.rounding}};
    for (size_t i = 0; i < SC_COUNT(words); i++)
        SC_TRY(sc_problem_set_if_given(&problem, words[i][0], words[i][1]));
    shapecut_argument arguments[] = {
        SHAPECUT_SCALAR("epsilon", given.epsilon),
        SHAPECUT_OPERAND("x", given.x),
        SHAPECUT_OPERAND("w", given.w),
        SHAPECUT_OPERAND("y", given.y),
        SHAPECUT_OPERAND("bias", given.bias),
        SHAPECUT_OPERAND("scales", given.scales),
        SHAPECUT_OPERAND("norm_weight", given.norm_weight),
        SHAPECUT_OPERAND("residual", given.residual),
        SHAPECUT_OPERAND("w_up", given.w_up),
        SHAPECUT_OPERAND("bias_up", given.bias_up),
        SHAPECUT_OPERAND("scales_up", given.scales_up),
    };
    size_t count = 4; /* NULL leaves out any of the others */
    for (size_t i = count; i < SC_COUNT(arguments); i++)
        if (arguments[i].tensor)
            arguments[count++] = arguments[i];
    return sc_graph_add_problem(graph, &problem, arguments, count);
}

shapecut_status shapecut_graph_glu(shapecut_graph *graph, const char *act, const shapecut_tensor *value,
                                   const shapecut_tensor *gate, const shapecut_tensor *y) {
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("value", value), SHAPECUT_OPERAND("gate", gate),
                                           SHAPECUT_OPERAND("y", y)};
    sc_problem problem;
    SC_TRY(sc_problem_begin(&problem, "glu"));
    SC_TRY(sc_problem_set_if_given(&problem, "act", act));
    return sc_graph_add_problem(graph, &problem, arguments, SC_COUNT(arguments));
}

shapecut_status shapecut_graph_copy(shapecut_graph *graph, const shapecut_tensor *from,
                                    const shapecut_tensor *to) {
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("x", from), SHAPECUT_OPERAND("y", to)};
    return shapecut_graph_op(graph, "convert", arguments, SC_COUNT(arguments));
}

shapecut_status shapecut_graph_add(shapecut_graph *graph, const shapecut_tensor *a, const shapecut_tensor *b,
                                   const shapecut_tensor *to) {
    const shapecut_argument arguments[] = {SHAPECUT_OPERAND("x", a), SHAPECUT_OPERAND("addend", b),
                                           SHAPECUT_OPERAND("y", to)};
    return shapecut_graph_op(graph, "add", arguments, SC_COUNT(arguments));
}
