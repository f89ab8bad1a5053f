// GM: the tensors, and which core touched which bytes of each 64 B line during a launch.
#pragma once
#include "unified_buffer.h"

namespace ascend_model {

// Each array is indexed by whether the access wrote.
struct GmLine {
    uint64_t defined;
    // By earlier blocks of this launch, and by the latest.
    uint64_t others[2], own[2];
    // As a Mark's in UB.
    uint64_t recent[2];
    uint32_t stamps[2];
    uint16_t launch, block;
    bool byScalar, byCopy, isShared;
};

struct Tensor {
    uint8_t* data;
    int64_t bytes;
    // Null for an input, which nothing may write.
    GmLine* lines;
};

constexpr int kMostTensors = 1024;
inline Tensor tensors[kMostTensors];
inline int tensorCount;
// The line of the running block's latest load and store, for messages.
inline int copyLines[2];

inline Tensor& NewTensor(int64_t bytes, bool isWritable) {
    if (tensorCount == kMostTensors) Reject("count-limit", "the model holds %d tensors", kMostTensors);
    Tensor& tensor = tensors[tensorCount++];
    tensor = {Reserve(bytes + 2 * kNeighbourhood) + kNeighbourhood, bytes, nullptr};
    if (isWritable) tensor.lines = reinterpret_cast<GmLine*>(Reserve((bytes / kLineBytes + 1) * sizeof(GmLine)));
    return tensor;
}

inline Tensor* TensorNear(const uint8_t* address) {
    for (Tensor* each = tensors; each < tensors + tensorCount; ++each) {
        if (address >= each->data - kNeighbourhood && address < each->data + each->bytes + kNeighbourhood) return each;
    }
    return nullptr;
}

inline Tensor& RequireInRange(Global place, int64_t bytes) {
    Tensor* tensor = TensorNear(place.origin);
    if (tensor == nullptr) Reject("gm-range", "the GM pointer is not in any tensor");
    const int64_t start = place.at - tensor->data;
    const bool isInView = place.at >= place.origin && uint64_t(place.at - place.origin + bytes) <= place.bytes;
    if (start < 0 || start > tensor->bytes - bytes || !isInView) {
        Reject("gm-range", "bytes %ld to %ld are outside a tensor of %ld bytes, or the size given for it", start,
               start + bytes, tensor->bytes);
    }
    return *tensor;
}

inline void TouchLine(GmLine& line, Pipe pipe, bool writes, uint64_t bytes) {
    if (line.launch != uint16_t(totals.launches)) {
        line = {line.defined, {}, {}, {}, {}, uint16_t(totals.launches), uint16_t(block), false, false, false};
    } else if (line.block != block) {
        for (int wrote = 0; wrote < 2; ++wrote) line.others[wrote] |= line.own[wrote], line.own[wrote] = line.recent[wrote] = 0;
        line.block = uint16_t(block);
    }
    if (writes && (line.others[true] & bytes) != 0) Reject("two-writers", "two cores write one byte of GM");
    if ((line.others[!writes] & bytes) != 0) Reject("two-writers", "one core reads a byte of GM that another writes");

    (pipe == kS ? line.byScalar : line.byCopy) = true;
    const bool isWritten = writes || (line.others[true] | line.own[true]) != 0;
    if (line.byScalar && line.byCopy && isWritten) {
        Reject("shared-line", "a 64 B line of GM is written, and meets both the scalar cache and a copy");
    }
    if (writes && line.others[true] != 0) {
        if (pipe == kS) Reject("shared-line", "two cores make scalar stores into one 64 B line of GM");
        totals.sharedLines += !line.isShared;
        line.isShared = true;
    }
    for (int wrote = !writes; wrote < 2 && pipe != kS; ++wrote) {
        const Pipe earlier = wrote ? kMte3 : kMte2;
        if (((earlier == pipe ? line.recent : line.own)[wrote] & bytes) != 0 && !IsOrdered(earlier, line.stamps[wrote], pipe)) {
            RejectRace(earlier, wrote, copyLines[wrote], pipe, writes, "GM");
        }
    }
    if (!writes && (line.defined & bytes) != bytes) Reject("uninitialised-read", "GM is read before it is written");
    if (writes) line.defined |= bytes;
    const bool hasWaited = line.stamps[writes] != pipes.stamp.of[pipe] && IsOrdered(pipe, line.stamps[writes], pipe);
    line.recent[writes] = (hasWaited ? 0 : line.recent[writes]) | bytes;
    line.own[writes] |= bytes;
    line.stamps[writes] = pipes.stamp.of[pipe];
}

inline void TouchGlobal(Pipe pipe, Global place, int64_t bytes, bool writes) {
    Tensor& tensor = RequireInRange(place, bytes);
    if (tensor.lines == nullptr) {
        if (writes) Reject("gm-range", "the kernel writes an input");
        return;
    }
    ForEachUnit<kLineBytes>(place.at - tensor.data, bytes, [&](uint64_t at, uint64_t mask) {
        TouchLine(tensor.lines[at], pipe, writes, mask);
    });
    copyLines[writes] = currentLine;
}

// The scalar cache is only for counting: a miss moves a whole line. It is taken as direct-mapped.
inline uint64_t cachedLines[(32 << 10) / kLineBytes];

inline void TouchGlobalScalar(Global place, uint32_t bytes, bool writes) {
    TouchGlobal(kS, place, bytes, writes);
    const uint64_t address = reinterpret_cast<uint64_t>(place.at), line = address / kLineBytes;
    if (address % bytes != 0) Reject("misaligned", "a scalar of %u bytes is not aligned to its size", bytes);
    // By offset, so that the count does not depend on where the host put the tensor.
    const Tensor* tensor = TensorNear(place.origin);
    const uint64_t slot = (place.at - tensor->data) / kLineBytes + 97 * (tensor - tensors);
    uint64_t& cached = cachedLines[slot % (sizeof cachedLines / sizeof cachedLines[0])];
    if (cached != line) {
        (writes ? totals.stored : totals.loaded) += kLineBytes;
        totals.asked += kLineBytes;
        work.bytes += kLineBytes;
        cached = line;
    }
    totals.scalarGlobalReads += !writes;
    ++work.scalarSteps;
}

void ScalarGlobal(Global place, void* value, uint32_t bytes, bool writes, int line) {
    currentLine = line;
    TouchGlobalScalar(place, bytes, writes);
    writes ? memcpy(place.at, value, bytes) : memcpy(value, place.at, bytes);
}

inline void MarkWritten(const Tensor& tensor, int64_t start, int64_t bytes) {
    ForEachUnit<kLineBytes>(start, bytes, [&](uint64_t at, uint64_t mask) { tensor.lines[at].defined |= mask; });
}

inline void RequireWritten(const Tensor& tensor, int64_t start, int64_t bytes) {
    if (tensor.lines == nullptr) return;
    ForEachUnit<kLineBytes>(start, bytes, [&](uint64_t at, uint64_t mask) {
        const uint64_t missing = mask & ~tensor.lines[at].defined;
        if (missing == 0) return;
        currentLine = 0;
        Reject("unwritten-output", "byte %lu of an output was never written", at * kLineBytes + __builtin_ctzl(missing));
    });
}

}  // namespace ascend_model
