//! The volunteer's program: the agent alone.

fn main() -> std::process::ExitCode {
    idlegrid_agent::serve_if_child_process();
    idlegrid_agent::commands::main()
}
