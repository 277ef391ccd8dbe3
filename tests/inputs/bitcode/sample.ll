; Typed pointers, an intrinsic's old signature and a constructor: each needs an upgrade from old bitcode.
; llvm-N.bc beside this file is `llvm-as sample.ll` of LLVM N.
source_filename = "sample.ll"
target triple = "x86_64-pc-linux-gnu"

@format = private unnamed_addr constant [7 x i8] c"%s %d\0A\00"
@word = private unnamed_addr constant [4 x i8] c"oak\00"
@count = internal global i32 0
@llvm.global_ctors = appending global [1 x { i32, void ()*, i8* }] [{ i32, void ()*, i8* } { i32 65535, void ()* @start, i8* null }]

declare i32 @printf(i8*, ...)
declare void @llvm.memcpy.p0i8.p0i8.i64(i8*, i8*, i64, i1)

define internal void @start() {
  store i32 41, i32* @count
  ret void
}

define internal i32 @next() noinline {
  %old = load i32, i32* @count
  %new = call i32 asm "leal 1($1), $0", "=r,r"(i32 %old)
  ret i32 %new
}

define i32 @main() {
  %copy = alloca i8, i32 4
  call void @llvm.memcpy.p0i8.p0i8.i64(i8* %copy, i8* bitcast ([4 x i8]* @word to i8*), i64 4, i1 false)
  %number = call i32 @next()
  call i32 (i8*, ...) @printf(i8* bitcast ([7 x i8]* @format to i8*), i8* %copy, i32 %number)
  ret i32 0
}
