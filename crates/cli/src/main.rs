/// glibc's allocator gets slower as a fleet's cache grows, and keeps the memory of a burst.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    capz::main()
}
