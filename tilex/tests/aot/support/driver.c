/* Runs exported kernels on the calls that come on standard input. driver.rs has the other side.
 *
 * In, for each call:  kernel, tasks, counts of dims and tensors, the dims, and for each tensor
 *                     its size, whether it is written, which earlier one it is (or -1), its bytes.
 * Out, for each call: the status, and the bytes of each tensor that is written. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum question { WORKSPACE_BYTES, PHASES, WHOLE, TASK };
enum { MOST = 32 };

struct call {
    void *tensors[MOST], *workspace;
    int64_t dims[MOST], kernel, phase, task, tasks, status;
};

/* Defines kernels[], an array of int64_t (*)(enum question, const struct call *). */
#include "kernels.h"

static int64_t word(void) {
    int64_t value;
    if (fread(&value, sizeof value, 1, stdin) != 1) exit(!feof(stdin));
    return value;
}

static size_t page(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static size_t whole_pages(size_t bytes) { return (bytes + page() - 1) / page() * page(); }

/* Memory that ends where a page starts that may not be touched. */
static void *fenced(size_t bytes) {
    size_t usable = whole_pages(bytes);
    char *start =
        mmap(0, usable + page(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + usable, page(), PROT_NONE)) abort();
    return memset(start + usable - bytes, 0xa5, bytes);
}

static void release(void *memory, size_t bytes) {
    munmap((char *)memory + bytes - whole_pages(bytes), whole_pages(bytes) + page());
}

static void *run_task(void *argument) {
    struct call *call = argument;
    call->status = kernels[call->kernel](TASK, call);
    return 0;
}

/* A thread for each task, the last one first. */
static int64_t run_phases(const struct call *call) {
    int64_t status = 0;
    for (int64_t phase = 0; !status && phase < kernels[call->kernel](PHASES, call); phase++) {
        struct call copies[MOST];
        pthread_t threads[MOST];
        for (int64_t task = call->tasks; task--;) {
            copies[task] = *call;
            copies[task].phase = phase;
            copies[task].task = task;
            if (pthread_create(&threads[task], 0, run_task, &copies[task])) abort();
        }
        for (int64_t task = call->tasks; task--;) {
            pthread_join(threads[task], 0);
            if (copies[task].status) status = copies[task].status;
        }
    }
    return status;
}

int main(void) {
    for (;;) {
        struct call call = {0};
        size_t sizes[MOST];
        int64_t is_written[MOST], same_as[MOST];
        call.kernel = word();
        call.tasks = word();
        int64_t dims = word(), tensors = word();
        for (int64_t i = 0; i < dims; i++) call.dims[i] = word();
        for (int64_t i = 0; i < tensors; i++) {
            sizes[i] = (size_t)word();
            is_written[i] = word();
            same_as[i] = word();
            call.tensors[i] = same_as[i] < 0 ? fenced(sizes[i]) : call.tensors[same_as[i]];
            if (same_as[i] < 0 && fread(call.tensors[i], 1, sizes[i], stdin) != sizes[i]) abort();
        }

        size_t bytes = (size_t)kernels[call.kernel](WORKSPACE_BYTES, &call);
        call.workspace = fenced(bytes);
        int64_t status = call.tasks == 1 ? kernels[call.kernel](WHOLE, &call) : run_phases(&call);
        release(call.workspace, bytes);

        fwrite(&status, sizeof status, 1, stdout);
        for (int64_t i = 0; i < tensors; i++)
            if (is_written[i]) fwrite(call.tensors[i], 1, sizes[i], stdout);
        /* After a crash, the output then shows which call it was. */
        fflush(stdout);
        for (int64_t i = 0; i < tensors; i++)
            if (same_as[i] < 0) release(call.tensors[i], sizes[i]);
    }
}
