; Data holds the distance between two other symbols, and a pointer relative to itself.
@low = internal global i32 5
@high = internal global i32 6
@gap = global i32 trunc (i64 sub (i64 ptrtoint (ptr @high to i64), i64 ptrtoint (ptr @low to i64)) to i32)
@far = internal global i32 7
@relative = internal constant i32 trunc (i64 sub (i64 ptrtoint (ptr @far to i64), i64 ptrtoint (ptr @relative to i64)) to i32)
@format = private constant [7 x i8] c"%d %d\0A\00"

declare i32 @printf(ptr, ...)

define i32 @follow(ptr %base, ptr %offset) noinline optnone {
  %distance = load i32, ptr %offset
  %target = getelementptr i8, ptr %base, i32 %distance
  %value = load i32, ptr %target
  ret i32 %value
}

define i32 @main() {
  %a = call i32 @follow(ptr @low, ptr @gap)
  %b = call i32 @follow(ptr @relative, ptr @relative)
  call i32 (ptr, ...) @printf(ptr @format, i32 %a, i32 %b)
  ret i32 0
}
