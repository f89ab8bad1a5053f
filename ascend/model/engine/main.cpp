// The model's program: launches, the runtime calls, raw pointers, and talking to the driver.
//
// Usage: PROGRAM CORES DROPPED_LINE [iBYTES | oBYTES | uBYTES | nNUMBER]...
// Inputs (i, u) come on standard input. Standard output gets lines of figures, an empty line, and the
// outputs (o, u). A rejection goes to standard error as rule, line, core and message, with status 3.
#include "../acl/acl.h"
#include "repeats.h"

namespace ascend_model {

constexpr int64_t kMostBlocks = 65535;
static int64_t blockCount;
static Work* coreWork;
// Whether a launch may still be running, as far as the host can know.
static bool isStreamBusy;
static bool hasFailed;

int64_t BlockIndex() { return block; }
int64_t BlockCount() { return blockCount; }

Grid::Grid(int64_t blocks, decltype(nullptr), void*) : blocks(blocks) {
    if (blocks < 1 || blocks > kMostBlocks) Reject("count-limit", "a launch has 1 to %ld blocks, not %ld", kMostBlocks, blocks);
    blockCount = blocks;
    totals.blocks = blocks > totals.blocks ? blocks : totals.blocks;
    ++totals.launches;
    isStreamBusy = true;
    memset(coreWork, 0, cores * sizeof(Work));
}

bool Grid::Next() {
    if (block >= 0) {
        RequireFlagsClear();
        coreWork[block % cores].bytes += work.bytes;
        coreWork[block % cores].scalarSteps += work.scalarSteps;
        totals.scalarSteps += work.scalarSteps;
    }
    if (next < blocks) {
        block = next++;
        work = {};
        memset(cachedLines, 0, sizeof cachedLines);
        ResetPipes();
        return true;
    }
    Work most = {};
    for (const Work* each = coreWork; each < coreWork + cores; ++each) {
        if (each->bytes > most.bytes) most.bytes = each->bytes;
        if (each->scalarSteps > most.scalarSteps) most.scalarSteps = each->scalarSteps;
    }
    totals.busiest.bytes += most.bytes;
    totals.busiest.scalarSteps += most.scalarSteps;
    block = -1;
    return false;
}

void Note(const char* name, int64_t value) {
    hasFailed |= strcmp(name, "error") == 0;
    printf("%s %ld\n", name, value);
}

// The span of addresses that holds UB and every tensor, to dismiss the host's stack quickly.
static const uint8_t* highest;

template <Access kAccess> [[gnu::always_inline]] inline void Watch(void* pointer, uint32_t bytes) {
    uint8_t* address = static_cast<uint8_t*>(pointer);
    const int64_t offset = address - ub.data;
    if (offset >= -kNeighbourhood && offset < kUbSpan + kNeighbourhood) return TouchScalar<kAccess>(offset, bytes);
    if (address >= highest) return;
    if (const Tensor* tensor = TensorNear(address)) {
        if (block < 0) Reject("gm-range", "the host touches GM directly");
        TouchGlobalScalar({address, tensor->data, UINT64_MAX}, bytes, kAccess == Access::Write);
    }
}

template <Access kAccess> void WatchRange(void* pointer, size_t bytes) {
    const uint32_t step = bytes == 2 || bytes == 4 || bytes == 8 ? uint32_t(bytes) : 1;
    for (size_t at = 0; at < bytes; at += step) Watch<kAccess>(static_cast<uint8_t*>(pointer) + at, step);
}

static Tensor& WatchedTensor(int64_t bytes, bool isWritable) {
    Tensor& tensor = NewTensor(bytes, isWritable);
    const uint8_t* end = tensor.data + bytes + kNeighbourhood;
    highest = end > highest ? end : highest;
    return tensor;
}

static Tensor& HostAccess(const void* pointer, size_t bytes) {
    currentLine = 0;
    if (isStreamBusy) Reject("missing-flag", "the host touches GM without synchronising the stream");
    uint8_t* at = static_cast<uint8_t*>(const_cast<void*>(pointer));
    return RequireInRange({at, at, UINT64_MAX}, bytes);
}

static void Report() {
#define MODEL_NOTE(name) Note(#name, totals.name)
    MODEL_NOTE(launches), MODEL_NOTE(blocks), MODEL_NOTE(loaded), MODEL_NOTE(stored), MODEL_NOTE(copies);
    MODEL_NOTE(asked), MODEL_NOTE(vectorCycles), MODEL_NOTE(vectorInstructions);
    MODEL_NOTE(flags), MODEL_NOTE(barriers), MODEL_NOTE(drains);
    MODEL_NOTE(scalarSteps), MODEL_NOTE(scalarGlobalReads), MODEL_NOTE(sharedLines), MODEL_NOTE(ubBytes);
    MODEL_NOTE(busiest.bytes), MODEL_NOTE(busiest.scalarSteps);
    puts("");
}

}  // namespace ascend_model

using namespace ascend_model;

// The kernel is compiled with -fsanitize=thread and linked with these in place of that sanitiser's
// library. So every load and store through a raw pointer comes here first.
extern "C" {
#define MODEL_HOOKS(bytes)                                                                \
    void __tsan_read##bytes(void* at) { Watch<Access::Read>(at, bytes); }                 \
    void __tsan_write##bytes(void* at) { Watch<Access::Write>(at, bytes); }               \
    void __tsan_unaligned_read##bytes(void* at) { WatchRange<Access::Read>(at, bytes); }  \
    void __tsan_unaligned_write##bytes(void* at) { WatchRange<Access::Write>(at, bytes); }
MODEL_HOOKS(1)
MODEL_HOOKS(2)
MODEL_HOOKS(4)
MODEL_HOOKS(8)
void __tsan_read_range(void* at, size_t bytes) { WatchRange<Access::Read>(at, bytes); }
void __tsan_write_range(void* at, size_t bytes) { WatchRange<Access::Write>(at, bytes); }
void __tsan_read16(void* at) { __tsan_read_range(at, 16); }
void __tsan_write16(void* at) { __tsan_write_range(at, 16); }
void* __tsan_memset(void* to, int value, size_t bytes) { return __tsan_write_range(to, bytes), memset(to, value, bytes); }
void* __tsan_memcpy(void* to, void* from, size_t bytes) {
    return __tsan_read_range(from, bytes), __tsan_write_range(to, bytes), memcpy(to, from, bytes);
}
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
}

aclError aclrtGetDevice(int32_t* device) { return *device = 0; }

aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr, int64_t* value) { return *value = cores, ACL_SUCCESS; }

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy) {
    return *pointer = WatchedTensor(bytes, true).data, ACL_SUCCESS;
}

aclError aclrtMallocHost(void** pointer, size_t bytes) { return *pointer = malloc(bytes), ACL_SUCCESS; }

// A copy that is queued behind the launches, and so lands only once the stream has finished.
static struct {
    void* to;
    const void* from;
    size_t room, bytes;
} queued;

aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind, aclrtStream) {
    return queued = {to, from, room, bytes}, ACL_SUCCESS;
}

aclError aclrtSynchronizeStream(aclrtStream) {
    isStreamBusy = false;
    if (queued.to != nullptr) aclrtMemcpy(queued.to, queued.room, queued.from, queued.bytes, ACL_MEMCPY_DEVICE_TO_HOST);
    return queued = {}, ACL_SUCCESS;
}

aclError aclrtMemset(void* pointer, size_t, int32_t value, size_t bytes) {
    const Tensor& tensor = HostAccess(pointer, bytes);
    MarkWritten(tensor, static_cast<uint8_t*>(pointer) - tensor.data, bytes);
    return memset(pointer, value, bytes), ACL_SUCCESS;
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind) {
    const Tensor& tensor = HostAccess(from, bytes);
    if (bytes > room) Reject("gm-range", "aclrtMemcpy has room for %zu bytes, not %zu", room, bytes);
    RequireWritten(tensor, static_cast<const uint8_t*>(from) - tensor.data, bytes);
    return memcpy(to, from, bytes), ACL_SUCCESS;
}

int main(int count, char** words) {
    cores = atol(words[1]);
    droppedLine = atoi(words[2]);
    coreWork = reinterpret_cast<Work*>(Reserve(cores * sizeof(Work)));
    uint8_t* pointers[kMostTensors];
    int64_t* numbers = reinterpret_cast<int64_t*>(Reserve(count * sizeof(int64_t)));
    int given = 0, numberCount = 0;
    for (char** word = words + 3; word < words + count; ++word) {
        const int64_t value = atol(*word + 1);
        if (**word == 'n') {
            numbers[numberCount++] = value;
            continue;
        }
        const Tensor& tensor = WatchedTensor(value, **word != 'i');
        pointers[given++] = tensor.data;
        if (**word == 'u') MarkWritten(tensor, 0, value);
        if (**word != 'o' && fread(tensor.data, 1, value, stdin) != size_t(value)) return 1;
    }

    ModelMain(pointers, numbers);

    for (int at = 0; at < given && !hasFailed; ++at) RequireWritten(tensors[at], 0, tensors[at].bytes);
    Report();
    for (int at = 0; at < given; ++at) {
        if (tensors[at].lines != nullptr) fwrite(tensors[at].data, 1, tensors[at].bytes, stdout);
    }
    return fflush(stdout) == 0 ? 0 : 1;
}
