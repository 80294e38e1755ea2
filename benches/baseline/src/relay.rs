//! A far link on loopback. It adds the whole round trip to each answer, and limits no rate.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};

const PIPE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;
/// Far more than a Kafka client has requests in flight.
const MOST_HELD_READS: usize = 4096;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Args {
    /// The server behind the relay
    #[arg(long)]
    to: SocketAddr,
    /// How long each answer is held
    #[arg(long)]
    delay_ms: u64,
}

struct Held {
    due: Instant,
    bytes: Vec<u8>,
}

pub(crate) fn run(listen: SocketAddr, &args: &Args) -> anyhow::Result<()> {
    let listener = TcpListener::bind(listen)?;
    eprintln!("accepting on tcp://{}", listener.local_addr()?);
    loop {
        let (client, _) = listener.accept()?;
        thread::spawn(move || {
            if let Err(error) = relay(&client, args) {
                eprintln!("cannot relay to {}: {error}", args.to);
            }
        });
    }
}

fn relay(client: &TcpStream, args: Args) -> io::Result<()> {
    let server = &TcpStream::connect(args.to)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (hold, held) = sync_channel(MOST_HELD_READS);
    // An error is a peer that has gone. The shutdowns tell the other peer, and end all threads.
    thread::scope(|scope| {
        scope.spawn(move || hold_answers(server, Duration::from_millis(args.delay_ms), hold));
        scope.spawn(move || {
            let _ = release_answers(held, client);
            let _ = client.shutdown(Shutdown::Both);
        });
        let _ = pass_requests(client, server);
        let _ = server.shutdown(Shutdown::Write);
    });
    Ok(())
}

/// Zero copy, since the relay shares the cores with what is measured. `io::copy` would not splice
/// between two sockets.
fn pass_requests(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    let (pipe_out, pipe_in) = io::pipe()?;
    // A user's pipes have a limit together. Past it, a small pipe only costs more calls.
    let _ = fcntl_setpipe_size(&pipe_in, PIPE_BYTES);
    loop {
        let mut in_pipe = splice(client, None, &pipe_in, None, PIPE_BYTES, SpliceFlags::MOVE)?;
        if in_pipe == 0 {
            return Ok(());
        }
        while in_pipe > 0 {
            in_pipe -= splice(&pipe_out, None, server, None, in_pipe, SpliceFlags::MOVE)?;
        }
    }
}

fn hold_answers(mut server: &TcpStream, delay: Duration, hold: SyncSender<Held>) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(len @ 1..) = server.read(&mut buffer) {
        let answer = Held { due: Instant::now() + delay, bytes: buffer[..len].to_vec() };
        if hold.send(answer).is_err() {
            return;
        }
    }
}

fn release_answers(held: Receiver<Held>, mut client: &TcpStream) -> io::Result<()> {
    for Held { due, bytes } in held {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        client.write_all(&bytes)?;
    }
    Ok(())
}
