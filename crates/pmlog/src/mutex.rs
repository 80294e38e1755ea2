//! Locking without regard to poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No code here leaves shared state half changed where it can panic, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
