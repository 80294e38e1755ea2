//! A bounded queue of lines, and the thread that writes them to standard error.
//!
//! Invariant: the lock is never held over a write. So whoever logs never waits for the reader of
//! standard error, and a line that finds the queue full is dropped and counted.
//!
//! `tracing-appender` is not used, since it prints when its last flush times out, which would hang
//! on the very pipe that is full.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

use gateway::DROPPED_LOG_LINES;

use super::repeats::SUMMARY;

const CAPACITY: usize = 1 << 20;
/// What the steps of stopping leave of their ten seconds.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), bytes: 0 });
static PUSHED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// Of these lines and of the one that is being written.
    bytes: usize,
}

fn lock() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes each write as one line, which is how the formatter writes.
pub(super) struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        push(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn push(line: Vec<u8>) {
    static START: Once = Once::new();
    // Without the thread there is nowhere to say so. The queue fills, and the metric shows that.
    START.call_once(|| drop(thread::Builder::new().name("log-writer".into()).spawn(write_lines)));
    let mut queue = lock();
    if queue.bytes + line.len() > CAPACITY {
        DROPPED_LOG_LINES.fetch_add(1, Relaxed);
        return;
    }
    queue.bytes += line.len();
    queue.lines.push_back(line);
    PUSHED.notify_one();
}

/// Waits until every line is written, or gives up on a reader that does not take them.
pub(super) fn flush() {
    drop(EMPTIED.wait_timeout_while(lock(), FLUSH_TIMEOUT, |queue| queue.bytes > 0));
}

fn write_lines() {
    let mut reported = 0;
    loop {
        let line = next_line();
        if write_line(&line).is_err() {
            DROPPED_LOG_LINES.fetch_add(1, Relaxed);
        } else if lock().bytes <= CAPACITY / 2 {
            // Only now is there room for the report, and a reader to take it.
            let dropped = DROPPED_LOG_LINES.load(Relaxed) - reported;
            if dropped > 0 {
                reported += dropped;
                tracing::warn!(
                    target: SUMMARY,
                    dropped,
                    "dropped {dropped} log lines, since standard error did not take them"
                );
            }
        }
        let mut queue = lock();
        queue.bytes -= line.len();
        if queue.bytes == 0 {
            EMPTIED.notify_all();
        }
    }
}

fn next_line() -> Vec<u8> {
    let mut queue = lock();
    loop {
        match queue.lines.pop_front() {
            Some(line) => return line,
            None => queue = PUSHED.wait(queue).unwrap_or_else(PoisonError::into_inner),
        }
    }
}

/// As `write_all`, but it also waits for a pipe that the parent process has made non-blocking.
fn write_line(mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match io::stderr().write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => rest = &rest[written..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                thread::sleep(RETRY_INTERVAL);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
