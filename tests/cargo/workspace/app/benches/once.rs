fn main() {
    println!("measured {}", engine::histogram("a b").len());
}
