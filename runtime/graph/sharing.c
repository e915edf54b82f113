#include "runtime/graph/sharing.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int by_problem(const void *first, const void *second) {
    const sc_problem *a = &((const sc_shared *)first)->problem, *b = &((const sc_shared *)second)->problem;
    int order = strcmp(a->op->name, b->op->name);
    for (int i = 0; !order && i < a->op->key_count; i++)
        order = memcmp(a->values[i].word, b->values[i].word, sizeof a->values[i].word);
    return order;
}

static sc_shared key_of(const sc_problem *problem) {
    sc_shared key = {.problem = *problem};
    sc_problem_put_word(&key.problem, "launch", "plain");
    return key;
}

static sc_shared *find(const sc_sharing *sharing, const sc_problem *problem) {
    const sc_shared key = key_of(problem);
    sc_shared *const *found = (sc_shared *const *)tfind(&key, &sharing->problems, by_problem);
    return found ? *found : NULL;
}

const sc_shared *sc_sharing_find(const sc_sharing *sharing, const sc_problem *problem) {
    return find(sharing, problem);
}

static sc_shared *add(sc_sharing *sharing, const sc_problem *problem) {
    sc_shared *made = malloc(sizeof *made);
    if (made)
        *made = key_of(problem);
    if (made && tsearch(made, &sharing->problems, by_problem))
        return made;
    free(made);
    return NULL;
}

shapecut_status sc_sharing_offer(sc_sharing *sharing, const sc_problem *problem, shapecut_plan *plan,
                                 const sc_workspace workspaces[SC_MAX_OPERANDS]) {
    sc_shared *shared = find(sharing, problem);
    shared = shared ? shared : add(sharing, problem);
    if (!shared)
        return sc_no_memory();
    shared->plans[sc_problem_is(problem, "launch", "chained")] = plan;
    for (int i = 0; i < SC_MAX_OPERANDS; i++)
        if (workspaces[i].memory)
            shared->workspaces[i] = workspaces[i];
    return SHAPECUT_OK;
}

void sc_sharing_clear(sc_sharing *sharing) {
    tdestroy(sharing->problems, free);
    sharing->problems = NULL;
}
