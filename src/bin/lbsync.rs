//! The command-line tool.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    lbsync::run_tool().await
}
