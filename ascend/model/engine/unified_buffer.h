// A core's UB: its buffers, which bits hold a value, and who last touched them.
#pragma once
#include "pipes.h"

namespace ascend_model {

// 192 KiB, less the 8 KiB and 256 B that the library keeps for itself.
constexpr int64_t kUsableUb = 188160;
constexpr int kMostBuffers = 64;
// Buffers lie this far apart here, so that a raw pointer that leaves one does not land in the next.
constexpr int64_t kMoat = 1024;
constexpr int64_t kUbSpan = kUsableUb + (kMostBuffers + 1) * kMoat;
// An address this near to UB or to a tensor is taken as a failed attempt to reach it.
constexpr int64_t kNeighbourhood = int64_t{64} << 20;

// The bytes of a block that one pipe read, or wrote. All count as touched at the latest stamp,
// which can only make the model stricter. The pipe itself has waited for all but the `recent` ones.
struct Mark {
    uint32_t stamp, bytes, recent;
};

struct UbBlock {
    // By pipe, then by whether it wrote.
    Mark marks[kPipes][2];
    bool isAllocated;
    int lines[kPipes][2];
};

struct UnifiedBuffer {
    uint8_t* data = Reserve(kUbSpan + 2 * kNeighbourhood) + kNeighbourhood;
    UbBlock* blocks = reinterpret_cast<UbBlock*>(Reserve(kUbSpan / kBlockBytes * sizeof(UbBlock)));
    // Set for each bit of `data` that holds no value. An instruction passes that on to its result's lane,
    // so it may run over padding, but nothing may store such a lane or read it as a scalar.
    uint8_t* unknown = Reserve(kUbSpan);
    int64_t used = 0, buffers = 0;
    bool hasPipe = false;

    int64_t Top() const { return used + (buffers + 1) * kMoat; }
};

inline UnifiedBuffer ub;

inline uint8_t* UnknownAt(const uint8_t* at) { return ub.unknown + (at - ub.data); }

inline void RequireKnown(Pipe pipe, const uint8_t* at, int64_t bytes) {
    uint8_t any = 0;
    for (const uint8_t *bits = UnknownAt(at), *end = bits + bytes; bits < end; ++bits) any |= *bits;
    if (any != 0) Reject("uninitialised-read", "%s uses UB that holds no value: it is fresh, padding or made from those", kPipeNames[pipe]);
}

void OpenPipe() {
    if (ub.hasPipe) Reject("ub-overflow", "two TPipes are alive at once");
    ub.hasPipe = true;
}

void ClosePipe() {
    memset(ub.blocks, 0, ub.Top() / kBlockBytes * sizeof(UbBlock));
    ub.used = ub.buffers = 0;
    ub.hasPipe = false;
}

Local Allocate(uint32_t requested, int line) {
    currentLine = line;
    const int64_t bytes = RoundUp(requested, kBlockBytes), start = ub.Top();
    if (bytes == 0) Reject("count-limit", "a buffer must have more than 0 bytes");
    if (ub.buffers == kMostBuffers) Reject("count-limit", "a kernel may have %d buffers", kMostBuffers);
    if (ub.used + bytes > kUsableUb) {
        Reject("ub-overflow", "the buffers take %ld bytes, and UB has %ld", ub.used + bytes, kUsableUb);
    }
    ub.used += bytes;
    ++ub.buffers;
    totals.ubBytes = ub.used > totals.ubBytes ? ub.used : totals.ubBytes;
    ForEachUnit<kBlockBytes>(start, bytes, [](uint64_t at, uint64_t) { ub.blocks[at].isAllocated = true; });
    memset(ub.unknown + start, 0xff, bytes);
    return {ub.data + start, ub.data + start + bytes};
}

// `Probe` only checks that a write would be safe.
enum class Access { Read, Write, Probe };

template <Access kAccess> [[gnu::always_inline]] inline void TouchBlock(Pipe pipe, UbBlock& at, uint32_t bytes) {
    constexpr bool writes = kAccess != Access::Read;
    for (int other = 0; other < kPipes; ++other) {
        for (int wrote = !writes; wrote < 2; ++wrote) {
            const Mark& mark = at.marks[other][wrote];
            if (((other == pipe ? mark.recent : mark.bytes) & bytes) != 0 && !IsOrdered(Pipe(other), mark.stamp, pipe)) {
                RejectRace(Pipe(other), wrote, at.lines[other][wrote], pipe, writes, "UB");
            }
        }
    }
    if (kAccess == Access::Probe) return;
    Mark& mine = at.marks[pipe][writes];
    const bool hasWaited = mine.stamp != pipes.stamp.of[pipe] && IsOrdered(pipe, mine.stamp, pipe);
    mine = {pipes.stamp.of[pipe], mine.bytes | bytes, (hasWaited ? 0 : mine.recent) | bytes};
    at.lines[pipe][writes] = currentLine;
}

inline void RequireRoom(Local place, int64_t bytes) {
    if (place.end == nullptr) Reject("ub-overflow", "the tensor has no buffer");
    if (bytes > place.end - place.at) {
        Reject("ub-overflow", "the access ends %ld bytes past its buffer", bytes - (place.end - place.at));
    }
}

inline void RequireAligned(Local place, int64_t alignment = kBlockBytes) {
    const int64_t past = (place.at - ub.data) % alignment;
    if (past != 0) Reject("misaligned", "a UB operand starts %ld bytes past a multiple of %ld", past, alignment);
}

template <Access kAccess> void Touch(Pipe pipe, Local place, int64_t bytes) {
    if (bytes == 0) return;
    RequireRoom(place, bytes);
    ForEachUnit<kBlockBytes>(place.at - ub.data, bytes, [&](uint64_t at, uint64_t mask) {
        TouchBlock<kAccess>(pipe, ub.blocks[at], static_cast<uint32_t>(mask));
    });
}

// Through a raw pointer, whose buffer is not known.
template <Access kAccess> [[gnu::always_inline]] inline void TouchScalar(int64_t offset, uint32_t bytes) {
    if (offset < 0 || offset >= kUbSpan || !ub.blocks[offset / kBlockBytes].isAllocated) {
        Reject("ub-overflow", "a scalar access is outside every buffer");
    }
    if ((offset & (bytes - 1)) != 0) Reject("misaligned", "a scalar of %u bytes is not aligned to its size", bytes);
    TouchBlock<kAccess>(kS, ub.blocks[offset / kBlockBytes], ((1u << bytes) - 1) << offset % kBlockBytes);
    if (kAccess == Access::Read) RequireKnown(kS, ub.data + offset, bytes);
    else memset(ub.unknown + offset, 0, bytes);
    ++work.scalarSteps;
}

void ScalarLocal(Local place, void* value, uint32_t bytes, bool writes, int line) {
    currentLine = line;
    RequireRoom(place, bytes);
    if (writes) {
        TouchScalar<Access::Write>(place.at - ub.data, bytes);
        memcpy(place.at, value, bytes);
    } else {
        TouchScalar<Access::Read>(place.at - ub.data, bytes);
        memcpy(value, place.at, bytes);
    }
}

}  // namespace ascend_model
