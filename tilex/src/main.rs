//! The `tilex` command.

fn main() -> std::process::ExitCode {
    tilex::cli::main(std::env::args_os()).into()
}
