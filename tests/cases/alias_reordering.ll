; Seen as two declarations, a variable and its alias would let the load pass the store.
@value = dso_local global i32 1
@same = dso_local alias i32, ptr @value
@format = private constant [4 x i8] c"%d\0A\00"

declare i32 @printf(ptr, ...)

define i32 @write_then_read() noinline {
  store i32 2, ptr @value
  store i32 3, ptr @same
  %read = load i32, ptr @value
  ret i32 %read
}

define i32 @main() {
  %read = call i32 @write_then_read()
  call i32 (ptr, ...) @printf(ptr @format, i32 %read)
  ret i32 0
}
