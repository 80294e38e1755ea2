//! A connection from its CONNACK to its end.
//!
//! It has a pipeline only while its client is sending. An idle one is a socket and little else.

use std::pin::pin;
use std::time::Duration;

use futures_util::stream::unfold;
use tokio::time::sleep;

use super::answers::Writer;
use super::ending::{Cutoff, Ending};
use super::output::Output;
use super::publisher::Publisher;
use super::reader::Reader;
use crate::ingest::{Refusal, pipeline};
use crate::listener::Slot;

pub(super) struct Connection<'a> {
    pub publisher: Publisher<'a>,
    pub reader: Reader<'a>,
    pub output: Output,
    pub slot: Slot,
}

impl Connection<'_> {
    /// Returns once all that it has read is stored and answered, or refused.
    pub(super) async fn serve_packets(&mut self) -> Ending {
        let Self { publisher, reader, output, slot } = self;
        let publisher = &*publisher;
        let cutoff = &Cutoff::new(reader.session.evicted().child_token());
        let watching = async {
            cutoff.cut(publisher.until_invalid().await);
            std::future::pending().await
        };
        let talking = async {
            loop {
                if !reader.input.has_begun() {
                    tokio::select! {
                        biased;
                        filled = cutoff.bound(reader.input.fill()) => match filled {
                            Some(Ok(())) => {}
                            Some(Err(ending)) => return ending,
                            None => return cutoff.ending(),
                        },
                        () = reader.stop.cancelled() => return Ending::Stopping,
                    }
                }
                let writer =
                    Writer { publisher, cutoff, stop: &slot.stop, output, unreplicated: None };
                if let Some(ending) = Box::pin(run_pipeline(reader, writer)).await {
                    return ending;
                }
            }
        };
        tokio::select! {
            biased;
            ending = talking => ending,
            never = watching => never,
        }
    }

    pub(super) async fn end(self, ending: Ending) {
        let Self { publisher, reader, mut output, slot } = self;
        let Reader { input, mut session, session_expiry, will, stop, is_ending_counted, .. } =
            reader;
        match &ending {
            Ending::Fault(fault) => publisher.warn("disconnected", fault),
            // The gate has logged the first, and the others are no news.
            Ending::Refused(
                Refusal::Unauthenticated(_)
                | Refusal::Stopping
                | Refusal::Cut
                | Refusal::BrokenLink(_),
            ) => {}
            Ending::Refused(refusal) => publisher.warn("disconnected", refusal),
            _ => {}
        }
        if let Some((code, reason)) = ending.explanation() {
            output.disconnect(code, &reason);
        }
        if is_ending_counted {
            publisher.mqtt.count_end_of_pipeline(&ending);
        } else {
            publisher.mqtt.count_ending(ending, &publisher.sender());
        }

        // The session is held until the will is stored, so that it comes before a newcomer's blobs.
        let last_things = async {
            let expiry = Duration::from_secs(session_expiry.into());
            let delay = will.as_ref().map_or(0, |will| will.delay.min(session_expiry));
            if delay > 0 {
                session.detach(expiry);
                let waiting = stop.run_until_cancelled(sleep(Duration::from_secs(delay.into())));
                session.evicted().run_until_cancelled(waiting).await;
            }
            if let Some(will) = will.filter(|_| delay == 0 || !session.is_resumed()) {
                Box::pin(publisher.store_will(*will)).await;
            }
            if delay == 0 {
                session.detach(expiry);
            }
            drop(session);
        };
        let hanging_up = async {
            output.close().await;
            drop((input, slot));
        };
        tokio::join!(last_things, Box::pin(hanging_up));
    }
}

/// Runs until the client is idle, or until the ending that it returns.
async fn run_pipeline(reader: &mut Reader<'_>, mut writer: Writer<'_>) -> Option<Ending> {
    let Writer { publisher, cutoff, .. } = writer;
    let outcome = {
        let steps = pin!(unfold(&mut *reader, |reader| async move {
            Some((reader.next(publisher, cutoff).await?, reader))
        }));
        // What the client sends meanwhile waits in the kernel.
        pipeline::run(&publisher.mqtt.ingest, steps, &mut writer, 0).await
    };
    let outcome = writer.unreplicated.map(Refusal::Unreplicated).map_or(outcome, Err);
    reader.session.unreleased().keep_only_stored();
    reader.is_ending_counted = outcome.is_err();
    outcome.err().map(Ending::Refused).or(reader.ending.take())
}
