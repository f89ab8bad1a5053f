/* Holds exported kernels to docs/c.md. protocol.rs has their sources. */
#include "bound.h"
#include "flip.h"
#include "mixed.h"
#include "pick.h"
#include "scale.h"
#include <fenv.h>
#include <stdio.h>
#include <string.h>

static int failures;
static char memory[1 << 16] __attribute__((aligned(TILEX_WORKSPACE_ALIGN)));

#define CHECK(claim) \
    ((claim) ? 0 : (failures++, fprintf(stderr, "line %d: not so: %s\n", __LINE__, #claim)))

static tilex_fault record_at(size_t offset) {
    tilex_fault fault;
    memcpy(&fault, memory + offset, sizeof fault);
    return fault;
}

static void overlap(void) {
    float x[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    CHECK(scale(x, x + 1, 2, 4, memory) == TILEX_ERROR_OVERLAP);
    CHECK(scale(x + 3, x, 2, 4, memory) == TILEX_ERROR_OVERLAP);
    CHECK(scale(x, (float *)memory, 2, 4, memory) == TILEX_ERROR_OVERLAP);
    CHECK(scale((float *)memory, x, 2, 4, memory) == TILEX_ERROR_OVERLAP);
    CHECK(flip(x, x, 2, 2, memory) == TILEX_ERROR_OVERLAP);
    CHECK(x[0] == 1 && x[1] == 2 && x[4] == 5);
    CHECK(scale(x, x + 4, 2, 4, memory) == TILEX_OK && x[4] == 2 && x[7] == 8);
    CHECK(scale(x, x, 3, 4, memory) == TILEX_OK && x[0] == 3 && x[3] == 12);
}

static void bad_calls(void) {
    float x[2] = {1, 2}, y[3] = {0};
    CHECK(scale(x, y, 2, -1, memory) == TILEX_ERROR_BAD_DIM);
    CHECK(scale(x, y, 2, INT64_MAX, memory) == TILEX_ERROR_BAD_DIM);
    CHECK(flip(x, y, INT64_C(1) << 32, INT64_C(1) << 32, memory) == TILEX_ERROR_BAD_DIM);
    CHECK(scale_workspace_bytes(-1, 1) == 0 && scale_workspace_bytes(2, INT64_MAX) == 0);
    CHECK(scale(0, y, 2, 2, memory) == TILEX_ERROR_BAD_POINTER);
    CHECK(scale(x, (float *)((uintptr_t)y + 1), 2, 2, memory) == TILEX_ERROR_BAD_POINTER);
    CHECK(scale(x, y, 2, 2, 0) == TILEX_ERROR_BAD_POINTER);
    CHECK(scale(x, y, 2, 2, memory + 8) == TILEX_ERROR_BAD_POINTER);
    CHECK(scale_task(x, y, 2, 2, memory, scale_phases(2), 0, 1) == TILEX_ERROR_BAD_TASK);
    CHECK(scale_task(x, y, 2, 2, memory, -1, 0, 1) == TILEX_ERROR_BAD_TASK);
    CHECK(scale_task(x, y, 2, 2, memory, 0, 1, 1) == TILEX_ERROR_BAD_TASK);
    CHECK(scale_task(x, y, 2, 2, memory, 0, 0, 0) == TILEX_ERROR_BAD_TASK);
    CHECK(y[0] == 0 && y[1] == 0);
    CHECK(scale(0, 0, 2, 0, memory) == TILEX_OK);
}

static void bad_data(void) {
    int32_t x[3] = {10, 20, 30}, by[4] = {1, 2, -7, 1}, y[4];
    int64_t at[4] = {0, -1, 1, 2};
    CHECK(pick(x, at, by, y, 3, 4, memory) == TILEX_OK && y[1] == 15 && y[2] == -3);

    by[3] = 0;
    CHECK(pick(x, at, by, y, 3, 4, memory) == TILEX_ERROR_ZERO_DIVISOR);
    CHECK(record_at(0).kind == TILEX_ERROR_ZERO_DIVISOR && record_at(0).line == 3);

    at[1] = INT64_C(1) << 32;
    CHECK(pick(x, at, by, y, 3, 4, memory) == TILEX_ERROR_INDEX_OUT_OF_RANGE);
    CHECK(record_at(0).value == at[1] && record_at(0).limit == 3 && record_at(0).line == 3);

    /* Each task keeps its own record, whichever one ends up at the start. */
    CHECK(pick_phases(3, 4) == 1 && pick_workspace_bytes(3, 4, 2) <= sizeof memory);
    CHECK(pick_task(x, at, by, y, 3, 4, memory, 0, 0, 2) == TILEX_ERROR_INDEX_OUT_OF_RANGE);
    CHECK(pick_task(x, at, by, y, 3, 4, memory, 0, 1, 2) == TILEX_ERROR_ZERO_DIVISOR);
    CHECK(record_at(pick_workspace_bytes(3, 4, 0)).value == at[1]);
    CHECK(record_at(pick_workspace_bytes(3, 4, 1)).kind == TILEX_ERROR_ZERO_DIVISOR);
    CHECK(record_at(0).kind == TILEX_ERROR_ZERO_DIVISOR);
}

static void arguments(void) {
    float x[3] = {1, 2, 3}, y[3];
    double z[10];
    CHECK(bound_supported() && bound_phases() == 1);
    CHECK(bound_workspace_bytes(1) % TILEX_WORKSPACE_ALIGN == 0);
    CHECK(bound(x, y, memory) == TILEX_OK && y[0] == 0.5f && y[2] == 1.5f);
    /* More than fit in registers. 0x3e00 is 1.5 as f16, and 0xc020 is -2.5 as bf16. */
    CHECK(mixed(z, 1, 200, -3, -300, -70000, INT64_C(1) << 40, 0x3e00, 0xc020, 0.25f, 1e100, 10,
                memory) == TILEX_OK);
    double wanted[10] = {1, 200, -3, -300, -70000, 0x1p40, 1.5, -2.5, 0.25, 1e100};
    CHECK(memcmp(z, wanted, sizeof z) == 0);
}

static void float_mode(void) {
    volatile float third = 1.0f / 3, tenth = 0.1f, nearest = third * tenth;
    float x = third, y;
    for (int turn = 0; turn < 2; turn++) {
        fesetround(turn ? FE_UPWARD : FE_DOWNWARD);
        volatile float before = third * tenth;
        CHECK(scale(&x, &y, tenth, 1, memory) == TILEX_OK && y == nearest);
        CHECK(third * tenth == before);
    }
    fesetround(FE_TONEAREST);
}

int main(void) {
    overlap();
    bad_calls();
    bad_data();
    arguments();
    float_mode();
    return failures;
}
