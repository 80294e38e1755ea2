//! A small file of JSON that counts only if it is whole: a line with its CRC-32C, then the JSON.

use crc_fast::CrcAlgorithm;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn encode(content: &impl Serialize) -> String {
    let json = serde_json::json!(content).to_string();
    format!("{}\n{json}", checksum(&json))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (sum, json) = str::from_utf8(bytes).ok()?.split_once('\n')?;
    serde_json::from_str(json).ok().filter(|_| sum == checksum(json))
}

fn checksum(json: &str) -> String {
    format!("{:08x}", crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, json.as_bytes()))
}
