use std::arch::{asm, global_asm, naked_asm};

extern "C" fn successor(number: u64) -> u64 {
    number + 1
}

#[cfg(target_arch = "x86_64")]
global_asm!(".globl twice_successor", "twice_successor:", "add rdi, rdi", "jmp {}", sym successor);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl twice_successor", "twice_successor:", "add x0, x0, x0", "b {}", sym successor);

extern "C" {
    fn twice_successor(number: u64) -> u64;
}

#[unsafe(naked)]
extern "C" fn tripled(number: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("lea rax, [rdi + 2 * rdi]", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("add x0, x0, x0, lsl #1", "ret");
}

pub fn mix(mut number: u64) -> u64 {
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("2:", "inc {0}", "test {0}, 3", "jnz 2b", inout(reg) number);
        #[cfg(target_arch = "aarch64")]
        asm!("2:", "add {0}, {0}, 1", "tst {0}, 3", "b.ne 2b", inout(reg) number);
        tripled(twice_successor(number))
    }
}
