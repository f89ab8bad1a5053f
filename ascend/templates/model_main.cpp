// Calls the launcher as an application would.
#include "@namespace@.cpp"
#include "@namespace@_kernels.asc"
#undef float

void ModelMain(uint8_t* const* tensors, const int64_t* numbers) {
    using namespace @namespace@;
    using ascend_model::Note;
    Arguments a = {};
@assignments@
    size_t bytes = 0;
    void* workspace = nullptr;
    Error error = WorkspaceBytes(a, &bytes);
    if (bytes > 0) aclrtMalloc(&workspace, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
@if status
    void* status = nullptr;
    if (error.code == kOk) error = CreateStatus(&status);
    if (error.code == kOk) error = Launch(a, workspace, status, nullptr);
    if (error.code == kOk) {
        // The stream is left to finish by itself, as it would be between two calls.
        Note("failedAtOnce", HasFailed(status));
        aclrtSynchronizeStream(nullptr);
        Note("failedLater", HasFailed(status));
    }
    if (error.code == kOk) error = Check(&a, status, nullptr);
@else
    if (error.code == kOk) error = Launch(a, workspace, nullptr);
@end
    if (error.code != kOk) {
        Note("error", error.code), Note("value", error.value), Note("limit", error.limit);
        Note("position", error.position), Note("line", error.line), Note("column", error.column);
        return;
    }
    Tiling t;
    TileHere(a, t);
    Note("mode", t.mode);
@notes@
}
