// What the parts of the engine share. They compile as one unit, from main.cpp.
#pragma once
#include "../engine.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ascend_model {

constexpr int64_t kBlockBytes = 32, kLineBytes = 64, kRepeatBytes = 256;
// The chip rounds each piece of a copy up to a multiple of this.
constexpr int64_t kTransferBytes = 128;
constexpr int kRejected = 3;
constexpr const char* kPipeNames[] = {"S", "V", "MTE2", "MTE3"};

// The work of one core in one launch.
struct Work {
    int64_t bytes, scalarSteps;
};

struct Totals {
    int64_t launches, blocks, loaded, stored, asked, copies, vectorInstructions, vectorCycles, flags, barriers, drains;
    int64_t scalarSteps, scalarGlobalReads, sharedLines, ubBytes;
    // Summed over launches: the most that any one core did.
    Work busiest;
};

inline Totals totals;
inline Work work;
inline int64_t cores;
// -1 while the host runs.
inline int64_t block = -1;
// The line of the latest call. A raw pointer has no line of its own.
inline int currentLine;
// Flags and barriers on this line give no order.
inline int droppedLine;

[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]]
inline void Reject(const char* rule, const char* format, ...) {
    fprintf(stderr, "%s\n%d\n%ld\n", rule, currentLine, static_cast<long>(block));
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    _exit(kRejected);
}

// Zeroed memory, of which only what is touched costs anything.
inline uint8_t* Reserve(uint64_t bytes) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* memory = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) {
        fputs("out of memory", stderr);
        _exit(1);
    }
    return static_cast<uint8_t*>(memory);
}

constexpr int64_t RoundUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

constexpr int64_t SizeOf(Type type) {
    constexpr int64_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 2, 2, 4};
    return sizes[static_cast<int>(type)];
}

// Calls `visit(unit, mask)` for each unit that the bytes meet, with a bit for each byte met.
template <int64_t kUnit, class Visit>
[[gnu::always_inline]] inline void ForEachUnit(uint64_t start, uint64_t bytes, Visit visit) {
    for (const uint64_t end = start + bytes; start < end;) {
        const uint64_t skipped = start % kUnit;
        const uint64_t taken = end - start < kUnit - skipped ? end - start : kUnit - skipped;
        visit(start / kUnit, (~uint64_t{0} >> (64 - taken)) << skipped);
        start += taken;
    }
}

}  // namespace ascend_model
