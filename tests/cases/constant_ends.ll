; One function has a constant's start and another its end, so two copies of it would not do.
@table = private unnamed_addr constant [5 x i32] [i32 1, i32 0, i32 3, i32 4, i32 5]
@text = private unnamed_addr constant [6 x i8] c"rebat\00"
@pair = private unnamed_addr constant [2 x i32] [i32 8, i32 9]
@format = private unnamed_addr constant [13 x i8] c"%ld %ld %ld\0A\00"

declare i32 @printf(ptr, ...)

define void @measure(ptr %table, ptr %text, ptr %pair) noinline optnone {
  %a = ptrtoint ptr %table to i64
  %b = ptrtoint ptr %text to i64
  %c = ptrtoint ptr %pair to i64
  %x = sub i64 ptrtoint (ptr getelementptr (i8, ptr @table, i64 20) to i64), %a
  %y = sub i64 ptrtoint (ptr getelementptr (i8, ptr @text, i64 5) to i64), %b
  %z = sub i64 ptrtoint (ptr getelementptr (i8, ptr @pair, i64 8) to i64), %c
  call i32 (ptr, ...) @printf(ptr @format, i64 %x, i64 %y, i64 %z)
  ret void
}

define i32 @main() {
  call void @measure(ptr @table, ptr @text, ptr @pair)
  ret i32 0
}
