/* Stands in for compiled code. Its signature is
   x: f32[N]; y: Out f32[N]; by: f32; grain: i64; local: i64
   Phase 0 scales x into the shared workspace, and phase 1 reverses that into y. A negative x is a
   fault. */
#include <stdint.h>

enum { X, Y, BY, GRAIN, LOCAL, N };

struct fault {
    int32_t kind;
    uint32_t line, column;
    int64_t value, limit, position;
};

void tilex_query(const int64_t *slots, int64_t threads, int64_t *answer) {
    answer[0] = 4 * slots[N];
    answer[1] = slots[LOCAL];
    answer[2] = answer[4] = slots[N];
    answer[3] = answer[5] = slots[GRAIN];
}

int32_t tilex_run(const int64_t *slots, float *shared, char *local, int64_t phase, int64_t begin,
                  int64_t end) {
    const float *x = (const float *)slots[X];
    float *y = (float *)slots[Y];
    union { uint32_t bits; float value; } by = { slots[BY] };
    if (((uintptr_t)shared | (uintptr_t)local) % 64 || end - begin > slots[GRAIN]) __builtin_trap();
    local[slots[LOCAL] - 1] = 1;
    for (int64_t at = 0; at < slots[LOCAL] && at < 32 << 20; at += 4096) local[at] = 1;
    for (int64_t i = begin; i < end; i++) {
        if (phase == 1) {
            y[i] += shared[slots[N] - 1 - i];
        } else if (x[i] < 0) {
            *(struct fault *)local = (struct fault){ 1, 7, 9, x[i], slots[N], i };
            return 1;
        } else {
            shared[i] = x[i] * by.value;
        }
    }
    return 0;
}
