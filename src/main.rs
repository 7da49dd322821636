fn main() -> std::process::ExitCode {
    k8s_rightsizer::cli::main()
}
