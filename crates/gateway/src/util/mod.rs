//! Small tools that know no part of the gateway.

pub(crate) mod background;
pub(crate) mod checked_json;
pub(crate) mod files;
pub(crate) mod log_throttle;
pub(crate) mod measure;
pub(crate) mod text;

/// No code here leaves shared state half changed where it can panic, so poison means nothing.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A fault point whose action `return` ends the process on the spot, as a kill would.
pub(crate) fn kill_point(_name: &str) {
    fail::fail_point!(_name, |_| {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    });
}

/// Milliseconds since 1970, or 0 on a clock that is set before that.
pub(crate) fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn unix_seconds() -> u64 {
    unix_millis() / 1000
}
