#[test]
fn runs() {
    let status = std::process::Command::new(env!("CARGO_BIN_EXE_my-app")).output().unwrap().status;
    assert_eq!(status.code(), Some(3));
}
