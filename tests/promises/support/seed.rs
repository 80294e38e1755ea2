//! Random choices that a test makes again on each run. The variable `TEST_SEED` chooses others.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::thread;

use fastrand::Rng;

/// A new generator, which depends only on the seed, the test and how many it has drawn before.
pub fn seeded() -> Rng {
    thread_local!(static OF_THIS_TEST: RefCell<Rng> = RefCell::new(first_generator()));
    OF_THIS_TEST.with_borrow_mut(Rng::fork)
}

fn first_generator() -> Rng {
    let seed: u64 = std::env::var("TEST_SEED").map_or(1, |it| it.parse().expect("a number"));
    // What a test prints is shown only if it fails.
    eprintln!("repeat its random choices with TEST_SEED={seed}");
    // A test runs on a thread of its own name. Threads that it starts must not draw alike.
    let thread = thread::current();
    let mut hasher = DefaultHasher::new();
    match thread.name() {
        Some(test) => (seed, test).hash(&mut hasher),
        None => (seed, thread.id()).hash(&mut hasher),
    }
    Rng::with_seed(hasher.finish())
}
