//! Overwrites and cuts a segment, as the spill and the replica store keep it, and reads it. That never
//! panics or hangs, and yields only records that its name promises. Under the fuzzer every checksum passes.
#![no_main]

use std::sync::LazyLock;

use pmlog::{Excerpt, ExcerptName, Log, MediaKind, Options};

static BASE: LazyLock<Excerpt> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().media(MediaKind::Emulated).size(Options::MIN_SIZE);
    let log = Log::open(folder.path().join("log"), &options).unwrap();
    let lane = log.lane("a").unwrap();
    for len in [0, 300, 2000, 1] {
        pollster::block_on(log.append(lane, b"meta", &[&vec![7; len]])).unwrap();
    }
    pollster::block_on(log.append_once(lane, b"key", b"", &[b"keyed"])).unwrap();
    log.excerpt(lane, None, u64::MAX).unwrap().unwrap()
});

libfuzzer_sys::fuzz_target!(|input: (&str, u8, Vec<(u16, Vec<u8>)>)| {
    let (name, cut, patches) = input;
    let name = ExcerptName::parse(name).unwrap_or(BASE.name());
    let mut bytes = BASE.bytes().to_vec();
    for (offset, patch) in patches {
        let start = usize::from(offset) % bytes.len();
        bytes[start..].iter_mut().zip(patch).for_each(|(old, new)| *old = new);
    }
    bytes.truncate(bytes.len().saturating_sub(usize::from(cut).pow(2) / 8));

    let excerpt = Excerpt::new(name, bytes.into());
    let mut offset = 0;
    while let Some(record) = excerpt.read(&mut offset) {
        assert!(name.ordinals().contains(&record.ordinal()));
        assert_eq!(record.tally().records, record.ordinal() + 1);
        assert!(record.meta().is_none_or(|meta| meta.len() <= excerpt.bytes().len()));
    }
});
