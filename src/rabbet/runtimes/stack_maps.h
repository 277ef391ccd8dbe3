// LLVM's stack map, version 3.
struct map { uint8_t version, reserved[3]; uint32_t function_count, constant_count, record_count; };
struct mapped_function { uint64_t address, frame_size, record_count; };
struct location { uint8_t kind, reserved; uint16_t size, reg, unused; int32_t offset; };
struct record { uint64_t id; uint32_t offset; uint16_t reserved, location_count; struct location locations[]; };
enum { IN_REGISTER = 1, DIRECT, INDIRECT, SMALL_CONSTANT, POOLED_CONSTANT };
enum { STACK_MAP_VERSION = 3, IS_NO_PATCHPOINT = 2 };
