//! The simulated machine's folders. A name is durable after its folder's sync, and a file's bytes
//! after its own.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::world::{Content, Machine};
use crate::staging::folder::{File, Folder};
use crate::staging::room::Room;
use crate::staging::{Staging, Uploads};

/// With its place in the machine's folders.
struct SimulatedFolder(Machine, usize);
/// With its place in the machine's contents.
struct SimulatedFile(Machine, usize);

/// What a start does.
pub(super) fn start(machine: &Machine) -> io::Result<(Arc<Staging>, Arc<Uploads>)> {
    let long = Duration::from_secs(3600);
    let end = machine.lock().state.records.len() as u64;
    let folder = |number| SimulatedFolder(machine.clone(), number);
    let staging = Staging::new(Box::new(folder(0)), Room::new(1 << 30, long), 7, end)?;
    let uploads = Uploads::new(&staging, Arc::new(folder(1)), long)?;
    Ok((staging, uploads))
}

impl SimulatedFolder {
    fn find(&self, name: &str) -> io::Result<usize> {
        let found = self.0.lock().state.folders[self.1].visible.get(name).copied();
        found.ok_or(ErrorKind::NotFound.into())
    }
}

impl Folder for SimulatedFolder {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().state.folders[self.1].visible.keys().cloned().collect())
    }

    fn modified(&self, _: &str) -> io::Result<u64> {
        Ok(crate::util::unix_millis())
    }

    fn free_space(&self) -> Option<u64> {
        None
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.0.change(|state| {
            let number = *state.folders[self.1]
                .visible
                .entry(name.to_owned())
                .or_insert(state.contents.len());
            state.contents.resize(state.contents.len().max(number + 1), Content::default());
            state.contents[number].visible.clear();
        });
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(SimulatedFile(self.0.clone(), self.find(name)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let number = self.find(from)?;
        self.0.change(|state| {
            let names = &mut state.folders[self.1];
            names.visible.remove(from);
            names.visible.insert(to.to_owned(), number);
            // A rename is atomic, so no crash leaves the file under both names.
            names.durable.remove(from);
        });
        Ok(())
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let number = self.find(from)?;
        self.0.change(|state| state.folders[self.1].visible.insert(to.to_owned(), number));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.change(|state| state.folders[self.1].visible.remove(name));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync(|state| state.folders[self.1].durable = state.folders[self.1].visible.clone())
    }
}

impl File for SimulatedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.0.lock().state.contents[self.1].visible.len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.change(|state| state.contents[self.1].visible.resize(len as usize, 0));
        Ok(())
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let world = self.0.lock();
        let mut rest =
            world.state.contents[self.1].visible.get(offset as usize..).unwrap_or_default();
        io::Read::read(&mut rest, bytes)
    }

    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        let bytes = &parts.concat();
        self.0.change(|state| {
            let range = offset as usize..offset as usize + bytes.len();
            let content = &mut state.contents[self.1].visible;
            content.resize(content.len().max(range.end), 0);
            content[range].copy_from_slice(bytes);
        });
        Ok(())
    }

    fn write_back(&self, _: Range<u64>) {}

    fn sync(&self) -> io::Result<()> {
        self.0.sync(|state| state.contents[self.1].durable = state.contents[self.1].visible.clone())
    }
}
