// The vector instructions that take repeats and strides, on lanes of 4 bytes.
#pragma once
#include "vector.h"

namespace ascend_model {

constexpr int64_t kLanes = kRepeatBytes / 4, kBlockLanes = kBlockBytes / 4;

Mask::Mask(const uint64_t* bits) {
    if (bits[0] == 0 || bits[1] != 0) Reject("count-limit", "a mask of 4-byte lanes has bits in its first word alone");
    first = __builtin_ctzll(bits[0]);
    end = kLanes - __builtin_clzll(bits[0]);
    if (__builtin_popcountll(bits[0]) != end - first) Reject("count-limit", "a mask with gaps is not modelled");
}

inline void BeginRepeats(Mask mask, int64_t repeats, double cycles, int line) {
    BeginVector(repeats * kLanes, 4, cycles, line);
    if (repeats > UINT8_MAX) Reject("count-limit", "an instruction may have 255 repeats, not %ld", repeats);
    if (mask.end < 1 || mask.end > kLanes) Reject("count-limit", "a mask has 1 to 64 lanes, not %ld", mask.end);
}

inline void RequireStrides(Strided operand, int64_t most) {
    RequireAligned(operand.place);
    if (operand.blockStride < 0 || operand.blockStride > most || operand.repeatStride < 0 || operand.repeatStride > most) {
        Reject("count-limit", "a stride is from 0 to %ld blocks, not %ld or %ld", most, operand.blockStride, operand.repeatStride);
    }
}

inline Local BlockOf(Strided operand, int64_t repeat, int64_t block) {
    return {operand.place.at + (repeat * operand.repeatStride + block * operand.blockStride) * kBlockBytes, operand.place.end};
}

// The bytes from an operand's start to the end of its last block.
inline int64_t Reach(Strided operand, int64_t lanes, int64_t repeats) {
    return BlockOf(operand, repeats - 1, (lanes - 1) / kBlockLanes).at + kBlockBytes - operand.place.at;
}

inline Local LaneOf(Strided operand, int64_t repeat, int64_t lane) {
    const Local block = BlockOf(operand, repeat, lane / kBlockLanes);
    return {block.at + lane % kBlockLanes * 4, block.end};
}

// Calls `visit(repeat, first, lanes)` for the run of lanes that the mask takes of each block.
template <class Visit> void ForEachBlock(Mask mask, int64_t repeats, Visit visit) {
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        for (int64_t first = mask.first, end; first < mask.end; first = end) {
            end = RoundUp(first + 1, kBlockLanes);
            visit(repeat, first, (end < mask.end ? end : mask.end) - first);
        }
    }
}

void Repeated(Operation operation, Type type, Strided to, Strided a, Strided b, Mask mask, int64_t repeats, int line) {
    BeginRepeats(mask, repeats, CyclesOf(operation), line);
    if (to.blockStride == 0) Reject("overlap", "a result's stride between blocks may not be 0");
    RequireStrides(to, UINT8_MAX);
    // No repeat may read what an earlier one wrote, except to accumulate into the second source.
    const auto check = [&](Strided source, bool mayAccumulate) {
        RequireStrides(source, UINT8_MAX);
        const bool isSame = source.place.at == to.place.at && source.blockStride == to.blockStride && source.repeatStride == to.repeatStride;
        if (isSame && (to.repeatStride != 0 || repeats == 1 || mayAccumulate)) return;
        RequireApart(to.place, Reach(to, mask.end, repeats), source.place, Reach(source, mask.end, repeats));
    };
    check(a, false);
    check(b, operation != Operation::Div);
    ForEachBlock(mask, repeats, [&](int64_t repeat, int64_t lane, int64_t lanes) {
        const Local result = LaneOf(to, repeat, lane), first = LaneOf(a, repeat, lane), second = LaneOf(b, repeat, lane);
        Touch<Access::Probe>(kV, result, lanes * 4);
        Touch<Access::Read>(kV, first, lanes * 4);
        Touch<Access::Read>(kV, second, lanes * 4);
        Touch<Access::Write>(kV, result, lanes * 4);
        ComputeLanes(operation, type, result.at, first.at, second.at, 1, lanes);
    });
}

// It has no mask, so each repeat reads 8 values.
void Spread(Strided to, Local from, int64_t repeats, int line) {
    BeginRepeats(kLanes, repeats, 1, line);
    RequireStrides(to, UINT16_MAX);
    Operand<Access::Read>(from, repeats * kBlockBytes);
    RequireApart(to.place, Reach(to, kLanes, repeats), from, repeats * kBlockBytes);
    ForEachBlock(kLanes, repeats, [&](int64_t repeat, int64_t first, int64_t lanes) {
        const int64_t block = first / kBlockLanes;
        const Local result = BlockOf(to, repeat, block);
        Touch<Access::Write>(kV, result, kBlockBytes);
        for (int64_t lane = 0; lane < lanes; ++lane) {
            CopyLane(Type::U32, result.at, lane, from.at, repeat * kBlockLanes + block);
            CopyLane(Type::U32, UnknownAt(result.at), lane, UnknownAt(from.at), repeat * kBlockLanes + block);
        }
    });
}

// Neighbours pair up, and then their results. A block that is wholly masked off gives none.
void ReduceBlocks(Operation operation, Strided to, Strided from, Mask mask, int64_t repeats, int line) {
    BeginRepeats(mask, repeats, 1, line);
    RequireStrides(to, UINT16_MAX);
    RequireStrides(from, UINT16_MAX);
    RequireApart(to.place, Reach(to, 1, repeats), from.place, Reach(from, mask.end, repeats));
    ForEachBlock(mask, repeats, [&](int64_t repeat, int64_t first, int64_t lanes) {
        const Local source = LaneOf(from, repeat, first), result = {BlockOf(to, repeat, 0).at + first / kBlockLanes * 4, to.place.end};
        Touch<Access::Read>(kV, source, lanes * 4);
        Touch<Access::Write>(kV, result, 4);
        // A lane that is masked off changes nothing.
        const float identity = operation == Operation::Add ? 0.0f : operation == Operation::Max ? -INFINITY : INFINITY;
        float values[kBlockLanes];
        for (float& value : values) value = identity;
        bool isUnknown = false;
        for (int64_t lane = 0; lane < lanes; ++lane) {
            values[first % kBlockLanes + lane] = Lane<float>(source.at, lane);
            isUnknown |= IsUnknown(source.at, 4, lane);
        }
        for (int64_t gap = 1; gap < kBlockLanes; gap *= 2) {
            for (int64_t lane = 0; lane < kBlockLanes; lane += 2 * gap) values[lane] = Apply(operation, values[lane], values[lane + gap]);
        }
        SetFloat(Type::F32, result.at, 0, values[0]);
        SetUnknown(Type::F32, result.at, 0, isUnknown);
    });
}

}  // namespace ascend_model
