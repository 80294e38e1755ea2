//! A thin binding to libpmem2, loaded at run time so that one binary serves hosts without it.

mod library;
mod map;
mod routines;

pub(super) use library::{Library, library};
pub(super) use map::Map;
pub(super) use routines::Routines;
