; Code generation calls memcpy by name, and gets the module's own. Without a triple, llc would expand the call.
target triple = "x86_64-pc-linux-gnu"

@calls = internal global i32 0
@format = private constant [4 x i8] c"%d\0A\00"
@llvm.used = appending global [1 x ptr] [ptr @memcpy], section "llvm.metadata"

declare i32 @printf(ptr, ...)

define internal ptr @memcpy(ptr %to, ptr %from, i64 %size) noinline {
  store volatile i32 1, ptr @calls
  ret ptr %to
}

define void @copy(ptr %to, ptr %from, i64 %size) noinline optnone {
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %size, i1 false)
  ret void
}

define i32 @main() {
  %room = alloca i32
  call void @copy(ptr %room, ptr @format, i64 4)
  %calls = load volatile i32, ptr @calls
  call i32 (ptr, ...) @printf(ptr @format, i32 %calls)
  ret i32 0
}
