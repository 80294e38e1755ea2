//! From a new connection to its CONNACK.

use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Mqtt;
use super::connection::Connection;
use super::ending::{Ending, code, final_code};
use super::input::Input;
use super::output::{Announcement, Output};
use super::packet::fields::Fault;
use super::packet::{self, Connect, Version};
use super::publisher::Publisher;
use super::reader::Reader;
use super::sessions::Session;
use crate::ingest::admit::Caller;
use crate::ingest::{Refusal, Via};
use crate::listener::{Client, Dropped, GRACE, GaveUp, Shared, Slot};
use crate::trace::Sender;

const LONGEST_CLIENT_ID: usize = 256;
/// For a keep-alive of 0, and until the CONNECT has come.
const NO_LIMIT: Duration = Duration::from_secs(u32::MAX as u64);
/// The longest time that Linux takes before its first probe.
const LONGEST_UNPROBED: Duration = Duration::from_secs(32_767);

/// A CONNECT is refused with this code of version 5.
struct Rejection(u8, Refusal);

/// `None` if the client is not let in. It has then been told, and that is counted.
pub(super) async fn open(mqtt: &Mqtt, client: Client) -> Option<Box<Connection<'_>>> {
    let Client { stream, peer, slot } = client;
    let stream = Shared::new(stream);
    let mut input = Input::new(stream.clone(), NO_LIMIT);
    let mut output = Output::new(stream.clone());
    let mut connect = match read_connect(mqtt, &mut input, &slot).await {
        Ok(connect) => connect,
        Err(None) => return None,
        Err(Some(ending)) => {
            if let Ending::Fault(fault) = &ending {
                tracing::warn!("disconnected an MQTT client at {}: {fault}", peer.address.ip());
                if *fault == Fault::OtherVersion {
                    output.turn_away(code::OTHER_VERSION, "");
                }
            }
            mqtt.count_ending(ending, &Sender::new(Via::Mqtt.name(), peer.address));
            output.close().await;
            return None;
        }
    };
    output.adapt_to(&connect);
    let password = connect.password.take().filter(|password| !password.is_empty());
    let publisher = Publisher {
        mqtt,
        version: connect.version,
        peer,
        token: password.map(|password| String::from_utf8_lossy(&password).trim().to_owned()),
        client_id: std::mem::take(&mut connect.client_id),
        has_refused: false.into(),
    };
    let session = match let_in(&publisher, &connect, &slot, &mut output).await {
        Ok(session) => session,
        Err(Rejection(code, refusal)) => {
            if final_code(&refusal).is_some() {
                publisher.warn("turned away", &refusal);
            }
            output.turn_away(code, &refusal.to_string());
            mqtt.count_ending(refusal.into(), &publisher.sender());
            output.close().await;
            return None;
        }
    };
    // If this does not get through, the next flush or the keep-alive ends the connection.
    let _ = timeout(GRACE, output.flush()).await;
    match connect.keep_alive {
        0 => {
            stream.with_socket(|socket| probe_when_idle(socket, mqtt.ingest.limits().idle_timeout))
        }
        seconds => input.longest_silence = Duration::from_millis(1500) * seconds.into(),
    }
    let reader = Reader {
        input,
        session,
        session_expiry: connect.session_expiry,
        will: connect.will.map(Box::new),
        aliases: Default::default(),
        stop: slot.stop.clone(),
        is_within_qos0: false,
        ending: None,
        is_ending_counted: false,
    };
    Some(Box::new(Connection { publisher, reader, output, slot }))
}

/// The error is `None` for a client that has left without a word, or has had to give up its slot.
async fn read_connect(
    mqtt: &Mqtt,
    input: &mut Input,
    slot: &Slot,
) -> Result<Connect, Option<Ending>> {
    match slot.wait_for_opening(input.packet(NO_LIMIT, packet::parse_connect)).await {
        Ok(Err(Ending::Hangup)) | Err(GaveUp::Unwanted) => Err(None),
        Ok(connect) => connect.map_err(Some),
        Err(GaveUp::Late) => {
            slot.slots.count(Dropped::SlowHead);
            let limit = mqtt.ingest.limits().read_timeout;
            Err(Some(Refusal::too_slow("the CONNECT took", limit, "--read-timeout").into()))
        }
    }
}

/// Queues the CONNACK. No session is touched for a client that is refused on its CONNECT.
async fn let_in<'a>(
    publisher: &Publisher<'a>,
    connect: &Connect,
    slot: &Slot,
    output: &mut Output,
) -> Result<Session<'a>, Rejection> {
    check(publisher, connect, slot).await?;
    let Publisher { mqtt, client_id, peer, .. } = publisher;
    let assigned = client_id.is_empty().then(|| format!("pmgate{:032x}", fastrand::u128(..)));
    let id = assigned.as_ref().unwrap_or(client_id);
    let limits =
        Announcement { largest_publish: mqtt.largest_publish(), assigned_id: assigned.as_deref() };
    if !output.takes(&limits) {
        let problem = "the client's Maximum Packet Size leaves no room for the CONNACK";
        return Err(Rejection(code::NOT_ACCEPTED, Refusal::Invalid(problem.into())));
    }
    // So that one vehicle's credential cannot oust another vehicle. Neither name has a NUL.
    let key = Arc::from(format!("{}\0{id}", peer.vehicle_other_than(id).unwrap_or_default()));
    let attaching =
        mqtt.sessions.attach(key, connect.clean_start, mqtt.ingest.limits().read_timeout);
    let session = attaching.await.ok_or(Rejection(code::BUSY, Refusal::SlowDisk))?;
    output.welcome(session.is_present, &limits);
    Ok(session)
}

async fn check(publisher: &Publisher<'_>, connect: &Connect, slot: &Slot) -> Result<(), Rejection> {
    let invalid = |code, problem: String| Err(Rejection(code, Refusal::Invalid(problem)));
    if connect.has_authentication_method {
        let problem = "no authentication method is supported; send the token as the password";
        return invalid(code::BAD_AUTHENTICATION_METHOD, problem.into());
    }
    let rejection = |refusal| {
        let code = match refusal {
            Refusal::TooManyConnections(_) => code::BUSY,
            Refusal::Unauthenticated(_) if publisher.token.is_some() => code::BAD_PASSWORD,
            Refusal::Unauthenticated(_) => code::NOT_AUTHORIZED,
            _ => final_code(&refusal).unwrap_or(code::UNAVAILABLE),
        };
        Rejection(code, refusal)
    };
    if let Some(wait) =
        publisher.token.as_deref().and_then(|it| publisher.mqtt.ingest.gate.wait_for_key(it))
    {
        // Boxed, since it is rare and every connection would have room for it.
        Box::pin(wait).await;
    }
    let caller = Caller { over_limit: slot.over_limit, ..publisher.caller() };
    publisher.mqtt.ingest.let_in(caller, None).map_err(rejection)?;
    if slot.stop.is_cancelled() {
        return Err(rejection(Refusal::Stopping));
    }
    if publisher.client_id.len() > LONGEST_CLIENT_ID {
        let problem = format!("the client id exceeds the limit of {LONGEST_CLIENT_ID} bytes");
        return invalid(code::BAD_CLIENT_ID, problem);
    }
    if publisher.client_id.is_empty() && connect.version == Version::V3 && !connect.clean_start {
        return invalid(code::BAD_CLIENT_ID, "a session that is kept needs a client id".into());
    }
    if let Some(will) = &connect.will {
        publisher.vet_will(will).await.map_err(rejection)?;
    }
    Ok(())
}

/// Has the kernel find out when a client with no keep-alive is gone.
fn probe_when_idle(socket: &TcpStream, after: Duration) {
    let after = after.clamp(Duration::from_secs(1), LONGEST_UNPROBED);
    // It fails only for a socket that is closed already.
    let _ =
        sockopt::set_tcp_keepidle(socket, after).and(sockopt::set_socket_keepalive(socket, true));
}
