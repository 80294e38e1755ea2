//! The `pmgate` command.

mod admin_client;
mod config;
mod consume;
mod demo;
mod doctor;
mod drain;
mod export_folder;
mod find;
mod fleet;
mod lane;
mod load;
mod log;
mod logging;
mod manual;
mod parked;
mod plan;
mod rescue;
mod serve;
mod status;
mod systemd;
mod table;
mod times;
mod vehicles;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gateway::StartError;
use gateway::settings::SettingsError;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use admin_client::AdminClient;

/// Request bodies come and go in large buffers, which glibc would return to the kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A gateway for vehicle telemetry: HTTP, gRPC and MQTT in, a write-ahead log, Kafka out.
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
    Serve(config::Flags),
    /// Posts blobs as a simulated fleet, and measures the answers
    Load(load::Args),
    /// Lists the blobs of a topic, or writes them to files
    Consume(consume::Args),
    /// Shows what a running gateway holds, and how fast that grows or drains
    Status(AdminClient),
    /// Lists the blobs that a running gateway still has, delivered ones too
    Find(find::Args),
    /// Shows the heaviest senders of a running gateway, and its latest refusals
    Vehicles(AdminClient),
    /// Steers the forwarding of a running gateway
    Lane(lane::Args),
    /// Deals with blobs that Kafka refused for good
    Parked(parked::Args),
    /// Retires a running gateway: it stops accepting, delivers its backlog and exits
    Drain(drain::Args),
    /// Lists the logs in a replica store, or delivers the backlog of one whose gateway is lost
    Rescue(rescue::Args),
    /// Reads, checks, exports or formats a log that no gateway has open
    #[command(subcommand)]
    Log(log::Command),
    /// Checks the settings of `serve`
    #[command(subcommand)]
    Config(config::Command),
    /// Checks this host, the media, the brokers and the stores against the settings of `serve`
    Doctor(doctor::Args),
    /// Sizes gateways, log, spill and brokers for a fleet
    Plan(Box<plan::Args>),
    /// Prints completions for a shell
    Completions(manual::Completions),
    /// Writes the manual pages
    Man(manual::Pages),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let _faults =
        fail::has_failpoints().then(|| std::mem::ManuallyDrop::new(fail::FailScenario::setup()));
    // Each connection is a descriptor, and the usual soft limit is 1024.
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.maximum;
    let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, files);
    if !matches!(
        command,
        Command::Serve(_) | Command::Demo(_) | Command::Load(_) | Command::Rescue(_)
    ) {
        // So that `| head` ends it quietly.
        sigpipe::reset();
    }
    match command {
        // Its settings say how.
        Command::Serve(_) => {}
        // These tell their own story, of which Kafka's absence may be a part.
        Command::Demo(_) | Command::Doctor(_) => logging::start_direct(LevelFilter::ERROR),
        _ => logging::start_direct(LevelFilter::INFO),
    }

    let outcome = match command {
        Command::Demo(args) => run(demo::run(args)),
        Command::Serve(flags) => serve::run(&flags),
        Command::Load(args) => run(load::run(args)),
        Command::Consume(args) => run(consume::run(args)),
        Command::Status(admin) => status::run(&admin),
        Command::Find(args) => find::run(args),
        Command::Vehicles(admin) => vehicles::run(&admin),
        Command::Lane(args) => lane::run(args),
        Command::Parked(args) => parked::run(args),
        Command::Drain(args) => drain::run(&args),
        Command::Rescue(args) => rescue::run(&args),
        Command::Log(command) => log::run(command),
        Command::Config(command) => config::run(command),
        Command::Doctor(args) => doctor::run(&args),
        Command::Plan(args) => plan::run(*args),
        Command::Completions(args) => manual::completions(&args),
        Command::Man(args) => manual::pages(&args),
    };
    logging::finish(outcome.as_ref().err());
    outcome.map_or_else(exit_code, |()| ExitCode::SUCCESS)
}

fn exit_code(error: anyhow::Error) -> ExitCode {
    let wrong_usage = error.is::<SettingsError>()
        || error.is::<clap::Error>()
        || matches!(error.downcast_ref(), Some(StartError::Settings(_)));
    ExitCode::from(if wrong_usage { 2 } else { 1 })
}

fn run(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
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
