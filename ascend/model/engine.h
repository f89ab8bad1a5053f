// What kernel_operator.h asks of the checking engine. Every kernel includes this, so it stays thin.
#pragma once
#include <stddef.h>
#include <stdint.h>

namespace ascend_model {

enum class Type { I8, U8, I16, U16, I32, U32, I64, F16, BF16, F32 };
enum Pipe { kS, kV, kMte2, kMte3, kPipes };
enum class Operation { Add, Sub, Mul, Div, Max, Min, And, Or, ShiftRight, Not, Abs, Sqrt, Exp, Ln };
enum class Rounding { None, Nearest, Floor, Ceil, Away, Trunc };
enum class Comparison { Lt, Gt, Eq, Le, Ge, Ne };

// A place in UB, and the end of the buffer that it was taken from.
struct Local {
    uint8_t* at;
    uint8_t* end;
};

// A place in GM, and the pointer and the size that SetGlobalBuffer was given.
struct Global {
    uint8_t* at;
    uint8_t* origin;
    uint64_t bytes;
};

struct Pieces {
    uint32_t count, bytes, sourceGap, destinationGap;
};

// An operand of an instruction with repeats. The strides count blocks.
struct Strided {
    Local place;
    int64_t blockStride, repeatStride;
};

// The lanes that such an instruction takes: the first few, or a run that bits give.
struct Mask {
    int64_t first = 0, end;

    Mask(int64_t count) : end(count) {}
    Mask(const uint64_t* bits);
};

struct Padding {
    bool hasValue;
    uint32_t left, right;
    const void* value;
};

// Runs the statement after it once for each block: `for (Grid grid(...); grid.Next();) k(...);`
class Grid {
public:
    Grid(int64_t blocks, decltype(nullptr), void* stream);
    bool Next();

private:
    int64_t blocks, next = 0;
};

int64_t BlockIndex();
int64_t BlockCount();
void OpenPipe();
void ClosePipe();
Local Allocate(uint32_t bytes, int line);

int8_t FreeEvent(Pipe from, Pipe to, bool reserve, int line);
void ReleaseEvent(Pipe from, Pipe to, int id);
void Set(Pipe from, Pipe to, int id, int line);
void Wait(Pipe from, Pipe to, int id, int line);
// kPipes stands for all of them.
void Barrier(Pipe pipe, int line);

void Load(Local to, Global from, Type type, Pieces pieces, Padding padding, int line);
void Store(Global to, Local from, Type type, Pieces pieces, int line);
Pieces WholeBlocks(uint64_t bytes, int line);
void Move(Local to, Local from, uint64_t bytes, int line);
void ScalarLocal(Local place, void* value, uint32_t bytes, bool writes, int line);
void ScalarGlobal(Global place, void* value, uint32_t bytes, bool writes, int line);

void Binary(Operation operation, Type type, Local to, Local a, Local b, int64_t count, int line);
void WithScalar(Operation operation, Type type, Local to, Local a, const void* b, int64_t count,
                int line);
void Unary(Operation operation, Type type, Local to, Local from, int64_t count, int line);
void Fill(Type type, Local to, const void* value, int64_t count, int line);
void Convert(Type toType, Local to, Type fromType, Local from, Rounding rounding, int64_t count,
             int line);
void Count(Type type, Local to, const void* first, int64_t count, int line);
void Pick(Type type, Local to, Local from, Local offsets, uint32_t base, int64_t count, int line);
void Compact(Type type, Local to, Strided from, int64_t pattern, int64_t count, int64_t repeats, int line);
// With a `scalar`, there is no `b`.
void Test(Type type, Local mask, Local a, Local b, const void* scalar, Comparison comparison, int64_t count, int line);
void Choose(Type type, Local to, Local mask, Local a, Local b, const void* scalar, int64_t count, int line);

// These take lanes of 4 bytes.
void Repeated(Operation operation, Type type, Strided to, Strided a, Strided b, Mask mask, int64_t repeats, int line);
void Spread(Strided to, Local from, int64_t repeats, int line);
void ReduceBlocks(Operation operation, Strided to, Strided from, Mask mask, int64_t repeats, int line);

float SquareRoot(float value);
float Widen(Type type, uint16_t bits);
uint16_t Narrow(Type type, float value);

// Adds a named figure to the report of a run.
void Note(const char* name, int64_t value);

}  // namespace ascend_model

// The program under test. `tensors` are in GM, and `numbers` are what the driver passed.
void ModelMain(uint8_t* const* tensors, const int64_t* numbers);
