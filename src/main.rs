//! The `pmgate` command.

mod admin_client;
mod demo;
mod export_folder;
mod fleet;
mod lane;
mod load;
mod log;
mod parked;
mod serve;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gateway::StartError;
use gateway::settings::SettingsError;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Request bodies come and go in large buffers, which glibc would return to the kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A gateway for vehicle telemetry: HTTP in, a durable ring log, Kafka out.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Shows the whole job: a fleet posts, Kafka goes away and returns, and every blob is checked
    Demo(demo::Args),
    /// Runs the gateway
    #[command(after_help = "Each flag is also a variable, such as PMGATE_LOG_SIZE, and a key of \
        the --config file, such as log_size. There, -X is the table [kafka] and --route is [routes].")]
    Serve(serve::Flags),
    /// Posts blobs as a simulated fleet, and measures the answers
    Load(load::Args),
    /// Reads, checks, exports or formats a log that no gateway has open
    #[command(subcommand)]
    Log(log::Command),
    /// Steers the forwarding of a running gateway
    Lane(lane::Args),
    /// Deals with blobs that Kafka refused for good
    Parked(parked::Args),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let _faults =
        fail::has_failpoints().then(|| std::mem::ManuallyDrop::new(fail::FailScenario::setup()));
    // The demo tells its own story, of which Kafka's absence is a part.
    let level =
        if matches!(command, Command::Demo(_)) { LevelFilter::ERROR } else { LevelFilter::INFO };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        // The client's own logging repeats errors that we handle and report.
        .with(Targets::new().with_default(level).with_target("rdkafka", LevelFilter::OFF))
        .init();

    let outcome = match command {
        Command::Demo(args) => run(demo::run(args)),
        Command::Serve(flags) => run(serve::run(flags)),
        Command::Load(args) => run(load::run(args)),
        Command::Log(command) => log::run(command),
        Command::Lane(args) => lane::run(args),
        Command::Parked(args) => parked::run(args),
    };
    outcome.map_or_else(report, |()| ExitCode::SUCCESS)
}

fn report(error: anyhow::Error) -> ExitCode {
    eprintln!("pmgate: {error:#}");
    let wrong_settings = error.is::<SettingsError>()
        || matches!(error.downcast_ref(), Some(StartError::Settings(_)));
    ExitCode::from(if wrong_settings { 2 } else { 1 })
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // Each connection is a descriptor, and the usual soft limit is 1024.
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.maximum;
    let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, files);

    let runtime = Runtime::new()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

/// Takes over SIGTERM and SIGINT now. The future ends at the first of them.
fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
