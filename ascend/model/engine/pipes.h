// Happens-before among the four pipes of a core, as vector clocks.
//
// Only flags and barriers give order. The order in which the scalar pipe issues work gives none,
// and nor do the flags that some library calls set inside themselves.
#pragma once
#include "state.h"

namespace ascend_model {

// Ids 6 and 7 are reserved.
constexpr int kEventIds = 6;

struct Clock {
    uint32_t of[kPipes];
};

struct Flag {
    bool isSet, isReserved;
    int line;
    Clock carries;
};

struct Pipes {
    // The stamp of each pipe's latest instruction. Scalar code between two flags shares one.
    Clock stamp;
    // For each pipe, what is complete before its next instruction starts.
    Clock knows[kPipes];
    Flag flags[kPipes][kPipes][kEventIds];
};

inline Pipes pipes;

inline void ResetPipes() {
    pipes = {};
    pipes.stamp.of[kS] = 1;
    pipes.knows[kS].of[kS] = UINT32_MAX;
}

inline void Begin(Pipe pipe, int line) {
    currentLine = line;
    ++pipes.stamp.of[pipe];
    ++(pipe == kV ? totals.vectorInstructions : totals.copies);
}

// Whether the work that `earlier` stamped so is complete, or is the very instruction that asks.
inline bool IsOrdered(Pipe earlier, uint32_t stamp, Pipe now) {
    return stamp <= pipes.knows[now].of[earlier] || (earlier == now && stamp == pipes.stamp.of[now]);
}

[[noreturn]] inline void RejectRace(Pipe earlier, bool wrote, int line, Pipe now, bool writes, const char* memory) {
    const char *first = kPipeNames[earlier], *second = kPipeNames[now];
    const char *verb = writes ? "writes" : "reads", *past = wrote ? "wrote" : "read";
    if (earlier == now) {
        Reject("missing-barrier", "%s %s %s that it %s at line %d, with no PipeBarrier<PIPE_%s> between",
               second, verb, memory, past, line, second);
    }
    Reject("missing-flag", "%s %s %s that %s %s %s line %d, with no %s_%s flag between", second, verb,
           memory, first, past, earlier == kS ? "at or after" : "at", line, first, second);
}

inline void Learn(Pipe pipe, const Clock& news) {
    for (int other = 0; other < kPipes; ++other) {
        uint32_t& known = pipes.knows[pipe].of[other];
        known = news.of[other] > known ? news.of[other] : known;
    }
}

inline Flag& FlagOf(Pipe from, Pipe to, int id) {
    if (id < 0 || id >= kEventIds) Reject("unbalanced-flag", "event id %d is outside 0 to %d", id, kEventIds - 1);
    return pipes.flags[from][to][id];
}

int8_t FreeEvent(Pipe from, Pipe to, bool reserve, int line) {
    currentLine = line;
    int8_t id = 0;
    while (FlagOf(from, to, id).isReserved) ++id;
    FlagOf(from, to, id).isReserved = reserve;
    return id;
}

void ReleaseEvent(Pipe from, Pipe to, int id) { FlagOf(from, to, id).isReserved = false; }

void Set(Pipe from, Pipe to, int id, int line) {
    currentLine = line;
    Flag& flag = FlagOf(from, to, id);
    if (flag.isSet) {
        Reject("unbalanced-flag", "%s_%s is set again, with no wait since line %d", kPipeNames[from],
               kPipeNames[to], flag.line);
    }
    flag = {true, flag.isReserved, line, pipes.knows[from]};
    flag.carries.of[from] = pipes.stamp.of[from];
    if (line == droppedLine) flag.carries = {};
    if (from == kS) ++pipes.stamp.of[kS];
    ++totals.flags;
}

void Wait(Pipe from, Pipe to, int id, int line) {
    currentLine = line;
    Flag& flag = FlagOf(from, to, id);
    if (!flag.isSet) {
        Reject("unbalanced-flag", "%s_%s is waited for but not set", kPipeNames[from], kPipeNames[to]);
    }
    flag.isSet = false;
    if (line != droppedLine) Learn(to, flag.carries);
}

void Barrier(Pipe pipe, int line) {
    if ((currentLine = line) == droppedLine) return;
    if (pipe != kPipes) {
        pipes.knows[pipe].of[pipe] = pipes.stamp.of[pipe];
        ++totals.barriers;
        return;
    }
    for (int each = 0; each < kPipes; ++each) Learn(Pipe(each), pipes.stamp);
    ++pipes.stamp.of[kS];
    ++totals.drains;
}

// Library calls that set and wait for a flag inside themselves take the lowest free id.
inline void RequireFreeFlag(Pipe from, Pipe to, const char* call) {
    const Flag& flag = FlagOf(from, to, FreeEvent(from, to, false, currentLine));
    if (flag.isSet) {
        Reject("unbalanced-flag", "%s sets %s_%s itself, which is pending since line %d", call,
               kPipeNames[from], kPipeNames[to], flag.line);
    }
}

inline void RequireFlagsClear() {
    for (int from = 0; from < kPipes; ++from) {
        for (int to = 0; to < kPipes; ++to) {
            for (const Flag& flag : pipes.flags[from][to]) {
                if (!flag.isSet) continue;
                currentLine = flag.line;
                Reject("unbalanced-flag", "%s_%s is still set when the kernel ends", kPipeNames[from], kPipeNames[to]);
            }
        }
    }
}

}  // namespace ascend_model
