#[no_mangle]
pub extern "C" fn distinct_words(repeats: usize) -> i32 {
    let caught = std::panic::catch_unwind(|| engine::pick(&[1], repeats)).is_err();
    engine::through_c(engine::histogram(&"a b A ".repeat(repeats)).len() as i32) + caught as i32
}
