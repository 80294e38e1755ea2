//! Any bytes decode to an error, or to an envelope that survives a round trip.
#![no_main]

// Compiled from its source, which spares the fuzzer a build of librdkafka.
#[allow(dead_code)]
#[path = "../../crates/gateway/src/envelope.rs"]
mod envelope;

use envelope::Envelope;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(envelope) = Envelope::decode(bytes) {
        assert_eq!(Envelope::decode(&envelope.encode()), Ok(envelope));
    }
});
