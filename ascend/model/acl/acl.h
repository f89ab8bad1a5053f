// The runtime calls that an emitted launcher makes, on the model's memory.
#pragma once
#include <stddef.h>
#include <stdint.h>

using aclError = int;
using aclrtStream = void*;
constexpr aclError ACL_SUCCESS = 0;

enum aclrtDevAttr { ACL_DEV_ATTR_VECTOR_CORE_NUM };
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtMemcpyKind { ACL_MEMCPY_DEVICE_TO_HOST };

aclError aclrtGetDevice(int32_t* device);
aclError aclrtGetDeviceInfo(uint32_t device, aclrtDevAttr attribute, int64_t* value);
aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtMallocHost(void** pointer, size_t bytes);
aclError aclrtMemset(void* pointer, size_t room, int32_t value, size_t bytes);
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind);
aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind, aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);
