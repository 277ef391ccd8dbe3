#![no_std]
#![no_main]

unsafe extern "C" {
    fn printf(format: *const u8, ...) -> i32;
}

pub enum Shape {
    Round(u8),
    Square { side: u32 },
}

pub struct Order<'a> {
    shapes: &'a [Shape],
    limit: Option<u32>,
}

#[track_caller]
#[inline(never)]
fn report(value: u32) {
    unsafe { printf(c"%d on line %d\n".as_ptr().cast(), value, core::panic::Location::caller().line()) };
}

impl Shape {
    #[inline(never)]
    fn area(&self) -> u32 {
        match self {
            Shape::Round(radius) => 3 * *radius as u32,
            Shape::Square { side } => side.wrapping_mul(*side), // Stop here.
        }
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub fn total(order: &Order) {
    report(order.shapes.iter().fold(0, |sum: u32, shape| sum.wrapping_add(shape.area())));
}

#[inline(never)]
#[unsafe(no_mangle)]
pub fn limit(order: &Order) {
    report(order.limit.unwrap_or(7));
}

#[unsafe(no_mangle)]
pub extern "C" fn main(count: u32) -> i32 {
    let order = Order { shapes: &[Shape::Round(2), Shape::Square { side: count + 2 }], limit: None };
    total(&order);
    limit(&order);
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
