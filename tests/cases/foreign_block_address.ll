; Functions before and after it take the addresses of another function's blocks.
@format = private constant [7 x i8] c"%d %d\0A\00"

declare i32 @printf(ptr, ...)

define ptr @earlier() noinline optnone {
  ret ptr blockaddress(@jump, %one)
}

define i32 @jump(ptr %target) noinline optnone {
  indirectbr ptr %target, [label %one, label %two]
one:
  ret i32 1
two:
  ret i32 2
}

define ptr @later() noinline optnone {
  ret ptr blockaddress(@jump, %two)
}

define i32 @main() {
  %first = call ptr @earlier()
  %second = call ptr @later()
  %a = call i32 @jump(ptr %first)
  %b = call i32 @jump(ptr %second)
  call i32 (ptr, ...) @printf(ptr @format, i32 %a, i32 %b)
  ret i32 0
}
