; ModuleID = 'module'
source_filename = "sample.cu"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"

%struct.Pair = type { i8, i64 }
%rabbet.device.1.struct.Pair = type { i8, i64 }

$twice = comdat any

$rabbet.device.1.twice = comdat any

@0 = private constant %struct.Pair zeroinitializer
@"rabbet.device.1#0" = private constant %rabbet.device.1.struct.Pair zeroinitializer
@__rabbet.merged.version = constant i32 1

define linkonce_odr i32 @twice(i32 %x) comdat {
  %y = mul i32 %x, 2
  ret i32 %y
}

define void @__device_stub__k(ptr %p) {
  ret void
}

define linkonce_odr i32 @rabbet.device.1.twice(i32 %x) comdat {
  %y = add i32 %x, %x
  ret i32 %y
}

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare noundef range(i32 0, 1024) i32 @llvm.nvvm.read.ptx.sreg.tid.x() #0

define ptx_kernel void @rabbet.device.1.k(ptr %p) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %v = call i32 @rabbet.device.1.twice(i32 %t)
  store i32 %v, ptr %p, align 4
  ret void
}

attributes #0 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }

!rabbet.host.llvm.module.flags = !{!0}
!rabbet.device.1.nvvmir.version = !{!1}
!rabbet.offload.sides = !{!2, !3}
!llvm.module.flags = !{!4}

!0 = !{i32 1, !"wchar_size", i32 4}
!1 = !{i32 2, i32 0}
!2 = !{!"x86_64-pc-linux-gnu", !"e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128", !"sample.cu", !"", !""}
!3 = !{!"nvptx64-nvidia-cuda", !"e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64", !"sample.cu", !"// device\0A", !"1 llvm.nvvm.read.ptx.sreg.tid.x\0A"}
!4 = !{i32 2, !"Debug Info Version", i32 3}
