use std::arch::{asm, global_asm, naked_asm};

extern "C" fn successor(number: u64) -> u64 {
    number + 1
}

global_asm!(".globl twice_successor", "twice_successor:", "add rdi, rdi", "jmp {}", sym successor);

extern "C" {
    fn twice_successor(number: u64) -> u64;
}

#[unsafe(naked)]
extern "C" fn tripled(number: u64) -> u64 {
    naked_asm!("lea rax, [rdi + 2 * rdi]", "ret")
}

pub fn mix(mut number: u64) -> u64 {
    unsafe {
        asm!("2:", "inc {0}", "test {0}, 3", "jnz 2b", inout(reg) number);
        tripled(twice_successor(number))
    }
}
