// The device's floating-point scalars, less what its compiler refuses: conversions between a float
// and an unsigned or bool, arithmetic on half, and casts of bfloat16_t.
#pragma once
#include "engine.h"

// Only the kernel's own loads and stores are watched.
#define MODEL_UNWATCHED __attribute__((no_sanitize("thread")))

namespace ascend_model {

// kernel_operator.h ends by making `float` mean this. GCC does not watch a struct that is passed to
// a call or returned from one, so these types copy themselves.
struct Float {
    float value;

    Float() = default;
    Float(const Float& from) : value(from.value) {}
    Float& operator=(const Float& from) { return value = from.value, *this; }
    MODEL_UNWATCHED Float(float from) : value(from) {}
    MODEL_UNWATCHED Float(int32_t from) : value(static_cast<float>(from)) {}
    MODEL_UNWATCHED Float(int64_t from) : value(static_cast<float>(from)) {}
    Float(bool) = delete;
    Float(uint8_t) = delete;
    Float(uint16_t) = delete;
    Float(uint32_t) = delete;
    Float(uint64_t) = delete;

    explicit operator int32_t() const { return static_cast<int32_t>(value); }
    explicit operator int64_t() const { return static_cast<int64_t>(value); }
    friend Float operator-(const Float& a) { return -a.value; }

#define MODEL_OPERATOR(Result, op) \
    friend Result operator op(const Float& a, const Float& b) { return a.value op b.value; }
    MODEL_OPERATOR(Float, +)
    MODEL_OPERATOR(Float, -)
    MODEL_OPERATOR(Float, *)
    MODEL_OPERATOR(Float, /)
    MODEL_OPERATOR(bool, ==)
    MODEL_OPERATOR(bool, !=)
    MODEL_OPERATOR(bool, <)
    MODEL_OPERATOR(bool, <=)
    MODEL_OPERATOR(bool, >)
    MODEL_OPERATOR(bool, >=)
#undef MODEL_OPERATOR
};

}  // namespace ascend_model

// The scalar unit's, which is correctly rounded.
inline ascend_model::Float sqrt(const ascend_model::Float& a) { return ascend_model::SquareRoot(a.value); }

struct half {
    uint16_t bits;

    half() = default;
    half(const half& from) : bits(from.bits) {}
    half& operator=(const half& from) { return bits = from.bits, *this; }
    explicit half(const ascend_model::Float& from)
        : bits(ascend_model::Narrow(ascend_model::Type::F16, from.value)) {}
    explicit operator ascend_model::Float() const {
        return ascend_model::Widen(ascend_model::Type::F16, bits);
    }
};

struct bfloat16_t {
    uint16_t bits;

    // Not an aggregate, so that braces cannot make one from a number either.
    explicit bfloat16_t() = default;
    bfloat16_t(const bfloat16_t& from) : bits(from.bits) {}
    bfloat16_t& operator=(const bfloat16_t& from) { return bits = from.bits, *this; }
};

namespace AscendC {

inline ascend_model::Float ToFloat(const bfloat16_t& from) {
    return ascend_model::Widen(ascend_model::Type::BF16, from.bits);
}

inline bfloat16_t ToBfloat16(const ascend_model::Float& from) {
    bfloat16_t result;
    result.bits = ascend_model::Narrow(ascend_model::Type::BF16, from.value);
    return result;
}

}  // namespace AscendC
