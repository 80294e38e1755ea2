//! `pmgate serve` on `emulated` against a sink that reads each body and drops it. Every turn is
//! the first lap of a new log, with Kafka away, so the whole turn ends as backlog.

mod support;

use std::process::Command;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use http_body_util::BodyExt;
use support::{Server, median, memory_folder, verdict};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TURNS: usize = 7;
const BLOBS: u64 = 17_000;
const LOG: &str = "--media emulated --log-size 4400MiB";

#[tokio::main]
async fn sink() -> std::io::Result<()> {
    async fn swallow(request: Request) -> (StatusCode, &'static str) {
        let mut body = request.into_body();
        while let Some(Ok(_)) = body.frame().await {}
        (StatusCode::ACCEPTED, "{}")
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("accepting on http://{}", listener.local_addr()?);
    let router = axum::Router::new().route("/v1/vehicles/{vehicle}", axum::routing::post(swallow));
    axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), router).await
}

/// Blobs a second, microseconds of the server's CPU a blob, p99 in ms, and anonymous MiB.
fn measure(server: &Server, load_flags: &str) -> [f64; 4] {
    let before = server.cpu_seconds();
    let result = server.load(BLOBS, &format!("--connections 32 {load_flags}"));
    let number = |value: &serde_json::Value| value.as_f64().expect("it is a number");
    let cpu = (server.cpu_seconds() - before) * 1e6 / BLOBS as f64;
    [
        number(&result["blobs_per_second"]),
        cpu,
        number(&result["latency_ms"]["p99"]),
        server.anonymous_mib(),
    ]
}

fn main() -> std::io::Result<()> {
    if std::env::args().any(|argument| argument == "sink") {
        return sink();
    }
    let this = std::env::current_exe()?;
    let gateway = |load| {
        let folder = memory_folder();
        measure(&Server::gateway(folder.path(), LOG), load)
    };
    let turns = [(); TURNS].map(|()| {
        let mut command = Command::new(&this);
        command.arg("sink");
        let sink = measure(&Server::start(command), "");
        [sink, gateway(""), gateway("--idempotency-keys")]
    });

    println!("{BLOBS} blobs of 240 KiB on 32 connections, medians of {TURNS} turns.");
    println!("Emulated media on tmpfs, not persistent memory.\n");
    println!("            blobs/s  CPU µs/blob  p99 ms  anonymous MiB");
    let [sink, plain, keyed] =
        [(0, "sink"), (1, "pmgate"), (2, "with keys")].map(|(side, name)| {
            let [rate, cpu, p99, memory] =
                [0, 1, 2, 3].map(|figure| median(turns.map(|turn| turn[side][figure])));
            println!("{name:<10} {rate:>8.0} {cpu:>12.1} {p99:>7.2} {memory:>14.1}");
            rate
        });
    let memory = turns.iter().map(|turn| turn[1][3]).fold(0.0, f64::max);
    verdict(
        "\nrate of pmgate / rate of the sink",
        plain / sink,
        "0.6 or more",
        plain / sink >= 0.6,
    );
    verdict("rate with keys / rate without", keyed / plain, "0.9 or more", keyed / plain >= 0.9);
    verdict("most anonymous MiB, with 4.2 GB of backlog", memory, "under 150", memory < 150.0);
    Ok(())
}
