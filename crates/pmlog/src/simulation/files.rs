//! The files of a simulated device: what a program sees, and what a power cut would leave.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use fastrand::Rng;

use crate::spill::ReadAt;

#[derive(Clone, Default)]
pub(super) struct Files {
    pub visible: BTreeMap<String, File>,
    pub durable: BTreeMap<String, File>,
}

#[derive(Clone)]
pub(super) struct File {
    pub bytes: Arc<[u8]>,
    pub synced: bool,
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

impl ReadAt for File {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let found = self.bytes.get(offset as usize..offset as usize + bytes.len());
        bytes.copy_from_slice(found.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}
