; Locals whose names an assembler would take for a label, a version, or a name of libc's.
@".Lcounter" = internal global i32 1
@"\01verbatim" = internal global i32 2
@"at@sign" = internal global i32 3
@"\FF\FE; rm -rf $(x) %s" = internal global i32 4
@optind = internal global i32 5
@twin.1 = internal global i32 6
@twin.2 = internal global i32 7
@format = private constant [4 x i8] c"%d\0A\00"

declare i32 @printf(ptr, ...)

define internal void @puts(ptr %variable) noinline optnone {
  %value = load i32, ptr %variable
  call i32 (ptr, ...) @printf(ptr @format, i32 %value)
  ret void
}

define i32 @main() {
  call void @puts(ptr @".Lcounter") nobuiltin
  call void @puts(ptr @"\01verbatim") nobuiltin
  call void @puts(ptr @"at@sign") nobuiltin
  call void @puts(ptr @"\FF\FE; rm -rf $(x) %s") nobuiltin
  call void @puts(ptr @optind) nobuiltin
  call void @puts(ptr @twin.1) nobuiltin
  call void @puts(ptr @twin.2) nobuiltin
  ret i32 0
}
