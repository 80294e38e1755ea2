//! Compiles `api/ingest.proto`, with no need for `protoc`.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../api/ingest.proto");
    let descriptors = protox::compile(["ingest.proto"], ["../../api"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("ingest.descriptors"), descriptors.encode_to_vec())?;
    let mut config = prost_build::Config::new();
    Ok(config.bytes(["."]).btree_map(["."]).compile_fds(descriptors)?)
}
