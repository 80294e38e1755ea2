//! A wall clock that a test sets, through libfaketime. The monotonic clock stays true.

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;

use super::{Gateway, Host};

pub const DAY: i64 = 86_400;

pub struct WallClock<'a> {
    host: &'a Host,
    file: PathBuf,
}

impl<'a> WallClock<'a> {
    pub fn of(host: &'a Host) -> Self {
        let clock = Self { host, file: host.folder.path().join("clock") };
        clock.set_ahead(0);
        clock
    }

    /// Steps it to `seconds` after the true time.
    pub fn set_ahead(&self, seconds: i64) {
        let draft = self.file.with_extension("new");
        fs::write(&draft, format!("{seconds:+}\n")).unwrap();
        fs::rename(draft, &self.file).unwrap();
    }

    /// Starts a gateway that reads this clock.
    pub fn start(&self, flags: &str) -> Gateway {
        let folders = [&format!("/usr/lib/{ARCH}-linux-gnu"), "/usr/lib64", "/usr/lib"];
        let libraries = folders.map(|it| PathBuf::from(it).join("faketime/libfaketimeMT.so.1"));
        let library = libraries.iter().find(|path| path.exists());
        let mut command = self.host.serve(flags);
        command.env("LD_PRELOAD", library.expect("libfaketime, which scripts/test installs"));
        command.env("FAKETIME_TIMESTAMP_FILE", &self.file).env("FAKETIME_NO_CACHE", "1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
        let gateway = self.host.launch(command);
        // libfaketime shares these with child processes, and leaves them behind after a kill.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{}", gateway.process_id()));
        }
        gateway
    }
}
