//! `--access-log`: a bounded buffer of lines, and the thread that writes it out.
//!
//! Invariant: the lock is never held over a write. So a request never waits for the file, and a
//! line that finds the buffer full is dropped and counted.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use super::line::Line;
use crate::util::lock;

const CAPACITY: usize = 8 << 20;
/// The writer is woken for this much, which is still in the CPU's cache. Less waits for the interval.
const WORTH_A_WRITE: usize = 256 << 10;
const INTERVAL: Duration = Duration::from_millis(100);
const FULL_PIPE_WAIT: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct AccessLog {
    is_on: AtomicBool,
    shared: Arc<Shared>,
    writer: OnceLock<Thread>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    written: Condvar,
    dropped: AtomicU64,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
    sink: Option<Arc<Sink>>,
    trouble: Option<String>,
}

/// Where the lines go.
pub(crate) struct Sink {
    file: File,
    name: String,
    /// Whether a failed write has left a part of a line.
    is_within_line: AtomicBool,
}

impl Sink {
    /// `-` is standard output. A named pipe without a reader is an error, and not waited for.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = if path == Path::new("-") {
            io::stdout().as_fd().try_clone_to_owned()?.into()
        } else {
            let mut options = File::options();
            options
                .append(true)
                .create(true)
                .mode(0o640)
                .custom_flags(libc::O_NONBLOCK)
                .open(path)?
        };
        Ok(Self { file, name: path.display().to_string(), is_within_line: false.into() })
    }

    /// Leaves in `rest` what it has not written.
    fn write(&self, rest: &mut &[u8]) -> io::Result<()> {
        if self.is_within_line.load(Relaxed) {
            self.write_all(&mut &b"\n"[..])?;
        }
        self.write_all(rest)
    }

    fn write_all(&self, rest: &mut &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match (&self.file).write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(len) => {
                    self.is_within_line.store(rest[len - 1] != b'\n', Relaxed);
                    *rest = &rest[len..];
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(FULL_PIPE_WAIT)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl AccessLog {
    /// With `None` it is off. The lines so far go to the earlier sink, if that takes them soon.
    pub(crate) fn set_sink(&self, sink: Option<Sink>) -> io::Result<()> {
        if sink.is_some() && self.writer.get().is_none() {
            let shared = Arc::downgrade(&self.shared);
            let writer = thread::Builder::new().name("access-log".into()).spawn(|| run(shared))?;
            self.writer.get_or_init(|| writer.thread().clone());
        }
        self.is_on.store(sink.is_some(), Relaxed);
        self.flush();
        let mut state = lock(&self.shared.state);
        let earlier = std::mem::replace(&mut state.sink, sink.map(Arc::new));
        state.trouble = None;
        // Closing a file may wait for its disk.
        drop(state);
        drop(earlier);
        Ok(())
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.shared.dropped.load(Relaxed)
    }

    /// Why lines are being dropped, if so.
    pub(crate) fn trouble(&self) -> Option<String> {
        lock(&self.shared.state).trouble.clone()
    }

    pub(super) fn write(&self, event: &str, describe: impl FnOnce(&mut Line)) {
        thread_local!(static LINE: RefCell<Line> = RefCell::default());
        if !self.is_on() {
            return;
        }
        LINE.with_borrow_mut(|line| {
            line.begin(event, crate::util::unix_millis());
            describe(line);
            self.push(line.end());
        });
    }

    fn push(&self, line: &[u8]) {
        let mut state = lock(&self.shared.state);
        let before = state.lines.len();
        if before + line.len() > CAPACITY {
            self.shared.dropped.fetch_add(1, Relaxed);
            let is_news = state.trouble.is_none();
            let slow = "the access log does not take its lines fast enough, so some are dropped";
            state.trouble.get_or_insert_with(|| slow.to_owned());
            drop(state);
            if is_news {
                tracing::warn!("{slow}");
            }
            return;
        }
        state.lines.extend_from_slice(line);
        drop(state);
        if (before..before + line.len()).contains(&WORTH_A_WRITE) {
            self.writer.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Waits until the lines so far are written, or gives up on a file that does not take them.
    pub(crate) fn flush(&self) {
        let Some(writer) = self.writer.get() else { return };
        let state = lock(&self.shared.state);
        writer.unpark();
        let has_lines = |state: &mut State| state.is_writing || !state.lines.is_empty();
        drop(self.shared.written.wait_timeout_while(state, FLUSH_TIMEOUT, has_lines));
    }
}

fn run(shared: Weak<Shared>) {
    let mut lines = Vec::new();
    while let Some(shared) = shared.upgrade() {
        shared.write_out(&mut lines);
        drop(shared);
        thread::park_timeout(INTERVAL);
    }
}

impl Shared {
    /// `lines` is the spare buffer.
    fn write_out(&self, lines: &mut Vec<u8>) {
        let mut state = lock(&self.state);
        let Some(sink) = state.sink.clone().filter(|_| !state.lines.is_empty()) else { return };
        lines.clear();
        std::mem::swap(lines, &mut state.lines);
        state.is_writing = true;
        drop(state);

        let mut rest = &lines[..];
        let trouble = sink.write(&mut rest).err().map(|error| {
            self.dropped.fetch_add(rest.iter().filter(|&&it| it == b'\n').count() as u64, Relaxed);
            format!("cannot write the access log {}, so its lines are dropped: {error}", sink.name)
        });
        if let Some(trouble) = &trouble {
            tracing::warn!("{trouble}");
        }
        let mut state = lock(&self.state);
        state.is_writing = false;
        if trouble.is_some() || state.lines.len() < CAPACITY / 2 {
            state.trouble = trouble;
        }
        self.written.notify_all();
    }
}
