/* Calls a kernel that was compiled ahead of time: on one thread, on several, and with bad data. */
#define _POSIX_C_SOURCE 200112L
#include "embed.h"
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VOCABULARY = 100, WIDTH = 64, TOKENS = 2000, THREADS = 4 };

static float table[VOCABULARY * WIDTH], weight[WIDTH], alone[TOKENS * WIDTH], shared[TOKENS * WIDTH];
static int32_t tokens[TOKENS];

struct task {
    pthread_t thread;
    void *workspace;
    int64_t phase, number;
    int32_t status;
};

static void *run_task(void *argument) {
    struct task *task = argument;
    task->status = embed_task(table, tokens, weight, shared, VOCABULARY, TOKENS, task->workspace,
                              task->phase, task->number, THREADS);
    return NULL;
}

/* A server would hand the tasks to the pool that it already has. */
static int32_t run_on_threads(void *workspace) {
    int32_t status = TILEX_OK;
    for (int64_t phase = 0; !status && phase < embed_phases(VOCABULARY, TOKENS); phase++) {
        struct task tasks[THREADS];
        for (int i = 0; i < THREADS; i++) {
            tasks[i] = (struct task){.workspace = workspace, .phase = phase, .number = i};
            if (pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i])) abort();
        }
        for (int i = 0; i < THREADS; i++) {
            pthread_join(tasks[i].thread, NULL);
            if (!status) status = tasks[i].status;
        }
    }
    return status;
}

int main(void) {
    if (!embed_supported()) {
        fputs("this CPU is too old for the kernel\n", stderr);
        return 1;
    }
    for (int i = 0; i < VOCABULARY * WIDTH; i++) table[i] = (float)(i % 23 - 11);
    for (int i = 0; i < WIDTH; i++) weight[i] = (float)(i + 1) / WIDTH;
    for (int i = 0; i < TOKENS; i++) tokens[i] = i * 7 % VOCABULARY;

    /* A workspace for several tasks also serves one. */
    void *workspace;
    size_t bytes = embed_workspace_bytes(VOCABULARY, TOKENS, THREADS);
    if (posix_memalign(&workspace, TILEX_WORKSPACE_ALIGN, bytes)) return 1;

    if (embed(table, tokens, weight, alone, VOCABULARY, TOKENS, workspace) != TILEX_OK) return 1;
    printf("on 1 thread: %.9g %.9g %.9g ...\n", alone[0], alone[1], alone[2]);

    if (run_on_threads(workspace) != TILEX_OK || memcmp(alone, shared, sizeof alone)) return 1;
    printf("on %d threads: the same bits\n", THREADS);

    tokens[5] = 1000;
    int32_t status = embed(table, tokens, weight, alone, VOCABULARY, TOKENS, workspace);
    if (status != TILEX_ERROR_INDEX_OUT_OF_RANGE) return 1;
    const tilex_fault *fault = workspace;
    printf("line %" PRIu32 ": token %" PRId64 " is not in a table of %" PRId64 " rows\n",
           fault->line, fault->value, fault->limit);
    free(workspace);
    return 0;
}
