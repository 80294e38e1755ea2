//! The simulated machine's folder for the spill. A name is durable after the folder's sync, and
//! a file's bytes after its own.

use std::io::{self, Write};

use super::files::{File, Files};
use super::world::Shared;
use crate::spill::{Folder, ReadAt};

impl Shared {
    fn change_files(&self, change: impl FnOnce(&mut Files)) -> io::Result<()> {
        let mut world = self.lock();
        change(&mut world.device.files);
        world.step();
        Ok(())
    }
}

impl Folder for Shared {
    fn describe(&self) -> String {
        "a simulated folder".into()
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let files = &self.lock().device.files.visible;
        Ok(files.iter().map(|(name, file)| (name.clone(), file.bytes.len() as u64)).collect())
    }

    fn write(
        &self,
        name: &str,
        fill: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        fill(&mut bytes)?;
        let failure = self.lock().sync_failure();
        let file = File {
            bytes: bytes.into(),
            synced: failure.is_ok() && self.lock().performs("file sync"),
        };
        self.change_files(|files| _ = files.visible.insert(name.to_owned(), file)).and(failure)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_files(|files| {
            let file = files.visible.remove(from).expect("it was just written");
            files.visible.insert(to.to_owned(), file);
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_files(|files| _ = files.visible.remove(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.lock().sync_failure()?;
        let is_done = self.lock().performs("folder sync");
        self.change_files(|files| {
            if is_done {
                files.durable = files.visible.clone()
            }
        })
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadAt>> {
        let file = self.lock().device.files.visible.get(name).cloned();
        Ok(Box::new(file.ok_or(io::ErrorKind::NotFound)?))
    }
}
