use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Noting;
static ALLOCATED: AtomicBool = AtomicBool::new(false);

unsafe impl GlobalAlloc for Noting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.store(true, Relaxed);
        System.alloc(layout)
    }
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        System.dealloc(block, layout)
    }
}

#[global_allocator]
static ALLOCATOR: Noting = Noting;

extern "C" fn start() {
    engine::note_start(2)
}

#[used]
#[link_section = ".init_array"]
static START: extern "C" fn() = start;

#[used]
#[link_section = "plugins"]
static PLUGIN: u32 = 22;

extern "C" {
    static __start_plugins: [u32; 2];
}

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        println!("unwound");
    }
}

#[inline(never)]
fn fail(at: usize) -> u32 {
    let _guard = Guard;
    engine::pick(&[1, 2], at) + 1
}

fn main() {
    let unused = 1;
    println!("{:?}", engine::histogram("the saw and The plane"));
    let elsewhere = std::thread::spawn(|| engine::CALLS.get()).join().unwrap();
    println!("calls {} {elsewhere}, started {:?}", engine::CALLS.get(), engine::STARTED);
    println!("plugins {:?}, tokens {}", unsafe { __start_plugins }, derive::count!(a b c));
    println!("{} {} {}", engine::through_c(1), engine::through_c(1), engine::assembly::mix(black_box(5)));
    println!("allocated {}, avx {}", ALLOCATED.load(Relaxed), cfg!(target_feature = "avx"));
    fail(black_box(std::env::args().count()));
    std::process::exit(3);
}

#[test]
#[should_panic(expected = "out of bounds")]
fn panics() {
    fail(2);
}
