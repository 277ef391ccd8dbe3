; A function is named through `dso_local_equivalent` and `no_cfi`, as relative vtables and checked calls do.
@table = internal constant i32 trunc (i64 sub (i64 ptrtoint (ptr dso_local_equivalent @answer to i64), i64 ptrtoint (ptr @table to i64)) to i32)
@plain = internal global ptr no_cfi @answer
@format = private constant [7 x i8] c"%d %d\0A\00"

declare i32 @printf(ptr, ...)

define hidden i32 @answer() noinline {
  ret i32 42
}

define i32 @main() {
  %distance = load volatile i32, ptr @table
  %first = getelementptr i8, ptr @table, i32 %distance
  %second = load volatile ptr, ptr @plain
  %a = call i32 %first()
  %b = call i32 %second()
  call i32 (ptr, ...) @printf(ptr @format, i32 %a, i32 %b)
  ret i32 0
}
