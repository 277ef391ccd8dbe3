from filecheck import assemble, check

from rabbet.codegen.processors import retarget


def test_march_replaces_the_processor_and_keeps_what_a_function_adds(libllvm, toolchain):
    text = """
        ; CHECK: "target-cpu"="nehalem" "target-features"="{{.*}}+sse4.2{{.*}},+avx2"
        target triple = "x86_64-pc-linux-gnu"
        define void @f() "target-cpu"="x86-64" "target-features"="+sse2,+avx2" {
          ret void
        }
    """
    check(retarget("nehalem", assemble(text), toolchain), text)
