//! The simulated machine's folder for the spill. A name is durable after the folder's sync, and
//! a file's bytes after its own.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use fastrand::Rng;

use super::world::Shared;
use crate::spill::{Folder, ReadAt};

#[derive(Clone, Default)]
pub(super) struct Files {
    visible: BTreeMap<String, File>,
    durable: BTreeMap<String, File>,
}

#[derive(Clone)]
struct File {
    bytes: Arc<[u8]>,
    synced: bool,
}

impl Files {
    pub(super) fn after_power_cut(&self, random: &mut Rng) -> Self {
        let mut left = BTreeMap::new();
        for name in self
            .visible
            .keys()
            .chain(self.durable.keys().filter(|it| !self.visible.contains_key(*it)))
        {
            if let Some(File { bytes, synced }) =
                if random.bool() { &self.visible } else { &self.durable }.get(name)
            {
                let bytes = if *synced {
                    Arc::clone(bytes)
                } else {
                    bytes[..random.usize(..=bytes.len())].into()
                };
                left.insert(name.clone(), File { bytes, synced: true });
            }
        }
        Self { visible: left.clone(), durable: left }
    }
}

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

impl ReadAt for File {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let found = self.bytes.get(offset as usize..offset as usize + bytes.len());
        bytes.copy_from_slice(found.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}
