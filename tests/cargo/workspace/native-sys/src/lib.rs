extern "C" {
    pub fn through_c(number: i32) -> i32;
}

#[no_mangle]
pub static mut offset_for_c: i32 = 100;

#[no_mangle]
pub extern "C" fn doubled_for_c(number: i32) -> i32 {
    2 * number
}
