fn main() -> std::process::ExitCode {
    corun::main()
}
