//! The round trip of one post to `pmgate serve`, over loopback, with Kafka away.

mod support;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use criterion::{SamplingMode, Throughput};
use support::{BLOB, in_rounds, timed};
use tempfile::TempDir;
use ureq::Agent;

struct Gateway {
    process: Child,
    url: String,
    _folder: TempDir,
    _silent_broker: TcpListener,
}

impl Gateway {
    fn start() -> Self {
        let broker = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let (folder, mut command) = (support::folder(), Command::new(env!("CARGO_BIN_EXE_pmgate")));
        command.args("serve --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0".split(' '));
        command.arg(format!("--brokers={}", broker.local_addr().expect("it is bound")));
        command.arg(format!("--media={}", support::media()));
        command.arg("--state-dir").arg(folder.path()).stderr(Stdio::piped());
        let mut process = command.spawn().expect("the gateway starts");
        let mut lines = BufReader::new(process.stderr.take().expect("it is piped")).lines();
        let url = lines.by_ref().map_while(Result::ok).find_map(|line| {
            let (url, _) = line.split_once("accepting on ")?.1.split_once(',')?;
            Some(format!("{url}/v1/vehicles/TT0124"))
        });
        std::thread::spawn(|| lines.count());
        Self { process, url: url.expect("it accepts"), _folder: folder, _silent_broker: broker }
    }

    fn time(&self, count: u64, payload: &[u8], with_keys: bool) -> Duration {
        let agent = Agent::from(Agent::config_builder().proxy(None).build());
        let post = |number: u64| {
            let mut request = agent.post(&self.url);
            if with_keys {
                request = request.header("idempotency-key", number);
            }
            let answer = request.send(payload).and_then(|it| it.into_body().read_to_vec());
            answer.expect("the blob is accepted");
        };
        post(count);
        timed(|| (0..count).for_each(post))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn main() {
    let mut criterion = support::criterion();
    let mut group = criterion.benchmark_group(format!("request, {}", support::media()));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for (size, with_keys) in [(440, false), (440, true), (8 << 10, false), (BLOB, false)] {
        let payload = support::payload(size);
        let time = |batch| Gateway::start().time(batch, &payload, with_keys);
        group.throughput(Throughput::Bytes(size as u64));
        let name = format!("{size} B{}", if with_keys { " with a key" } else { "" });
        group.bench_function(name, |it| it.iter_custom(|count| in_rounds(count, size, time)));
    }
}
