// The vector instructions that take repeats and strides, on lanes of 4 bytes.
#pragma once
#include "vector.h"

namespace ascend_model {

constexpr int64_t kLanes = kRepeatBytes / 4, kBlockLanes = kBlockBytes / 4;

inline void BeginRepeats(int64_t mask, int64_t repeats, double cycles, int line) {
    BeginVector(repeats * kLanes, 4, cycles, line);
    if (repeats > UINT8_MAX) Reject("count-limit", "an instruction may have 255 repeats, not %ld", repeats);
    if (mask < 1 || mask > kLanes) Reject("count-limit", "a mask has 1 to 64 lanes, not %ld", mask);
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

// Calls `visit(repeat, block, lanes)` for each block that the mask meets.
template <class Visit> void ForEachBlock(int64_t mask, int64_t repeats, Visit visit) {
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        for (int64_t block = 0; block * kBlockLanes < mask; ++block) {
            const int64_t left = mask - block * kBlockLanes;
            visit(repeat, block, left < kBlockLanes ? left : kBlockLanes);
        }
    }
}

void Repeated(Operation operation, Type type, Strided to, Strided a, Strided b, int64_t mask, int64_t repeats, int line) {
    BeginRepeats(mask, repeats, CyclesOf(operation), line);
    if (to.blockStride == 0) Reject("overlap", "a result's stride between blocks may not be 0");
    RequireStrides(to, UINT8_MAX);
    // No repeat may read what an earlier one wrote, except to accumulate into the second source.
    const auto check = [&](Strided source, bool mayAccumulate) {
        RequireStrides(source, UINT8_MAX);
        const bool isSame = source.place.at == to.place.at && source.blockStride == to.blockStride && source.repeatStride == to.repeatStride;
        if (isSame && (to.repeatStride != 0 || repeats == 1 || mayAccumulate)) return;
        RequireApart(to.place, Reach(to, mask, repeats), source.place, Reach(source, mask, repeats));
    };
    check(a, false);
    check(b, operation != Operation::Div);
    ForEachBlock(mask, repeats, [&](int64_t repeat, int64_t block, int64_t lanes) {
        const Local result = BlockOf(to, repeat, block), first = BlockOf(a, repeat, block), second = BlockOf(b, repeat, block);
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
    ForEachBlock(kLanes, repeats, [&](int64_t repeat, int64_t block, int64_t lanes) {
        const Local result = BlockOf(to, repeat, block);
        Touch<Access::Write>(kV, result, kBlockBytes);
        for (int64_t lane = 0; lane < lanes; ++lane) {
            CopyLane(Type::U32, result.at, lane, from.at, repeat * kBlockLanes + block);
            CopyLane(Type::U32, UnknownAt(result.at), lane, UnknownAt(from.at), repeat * kBlockLanes + block);
        }
    });
}

// Neighbours pair up, and then their results. A block that is wholly masked off gives none.
void ReduceBlocks(Operation operation, Strided to, Strided from, int64_t mask, int64_t repeats, int line) {
    BeginRepeats(mask, repeats, 1, line);
    RequireStrides(to, UINT16_MAX);
    RequireStrides(from, UINT16_MAX);
    RequireApart(to.place, Reach(to, 1, repeats), from.place, Reach(from, mask, repeats));
    ForEachBlock(mask, repeats, [&](int64_t repeat, int64_t block, int64_t lanes) {
        const Local source = BlockOf(from, repeat, block), result = {BlockOf(to, repeat, 0).at + block * 4, to.place.end};
        Touch<Access::Read>(kV, source, lanes * 4);
        Touch<Access::Write>(kV, result, 4);
        float values[kBlockLanes];
        bool isUnknown = false;
        for (int64_t lane = 0; lane < lanes; ++lane) {
            values[lane] = Lane<float>(source.at, lane);
            isUnknown |= IsUnknown(source.at, 4, lane);
        }
        for (int64_t gap = 1; gap < lanes; gap *= 2) {
            for (int64_t lane = 0; lane + gap < lanes; lane += 2 * gap) values[lane] = Apply(operation, values[lane], values[lane + gap]);
        }
        SetFloat(Type::F32, result.at, 0, values[0]);
        SetUnknown(Type::F32, result.at, 0, isUnknown);
    });
}

}  // namespace ascend_model
