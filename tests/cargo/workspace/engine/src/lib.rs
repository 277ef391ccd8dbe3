use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

pub mod assembly;

pub static STARTED: AtomicU32 = AtomicU32::new(0);
thread_local!(pub static CALLS: Cell<u32> = const { Cell::new(0) });

pub fn note_start(digit: u32) {
    STARTED.store(10 * STARTED.load(Ordering::Relaxed) + digit, Ordering::Relaxed);
}

extern "C" fn start() {
    note_start(1)
}

#[used]
#[link_section = ".init_array"]
static START: extern "C" fn() = start;

#[used]
#[link_section = "plugins"]
static PLUGIN: u32 = 11;

pub fn histogram(text: &str) -> BTreeMap<String, usize> {
    CALLS.set(CALLS.get() + 1);
    let mut counts = BTreeMap::new();
    for word in text.split_whitespace() {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    counts
}

pub fn through_c(number: i32) -> i32 {
    unsafe { native_sys::through_c(number) }
}

#[inline(never)]
pub fn pick(numbers: &[u32], at: usize) -> u32 {
    numbers[at]
}
