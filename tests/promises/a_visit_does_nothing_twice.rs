//! A vehicle that connects for each blob repeats no signature or full handshake that it
//! could be spared, and gains no right by that.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::CipherSuite::*;
use rustls::HandshakeKind::Resumed;
use rustls::NamedGroup::{X25519, X25519MLKEM768, secp256r1, secp384r1};
use rustls::client::{Resumption, Tls12Resumption};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tokio_rustls::rustls;

use crate::support::pki::reload;
use crate::support::*;

const SHARED: &str = "--tls-ticket-keys ticket-keys";
const OLD_KEY: &str = "Zmlyc3Qga2V5IG9mIHRoZSBmbGVldCdzIHRpY2tldHM=";
const NEW_KEY: &str = "0123456789abcdef0123456789abcdef";

struct Visit {
    status: u16,
    session: ClientConnection,
}

/// For HTTP/1.1. Copies of a configuration share its sessions.
fn connect(gateway: &Gateway, client: &ClientConfig) -> StreamOwned<ClientConnection, TcpStream> {
    let mut client = client.clone();
    client.alpn_protocols.clear();
    let session = ClientConnection::new(client.into(), "127.0.0.1".try_into().unwrap());
    let socket = TcpStream::connect(gateway.address()).unwrap();
    socket.set_nodelay(true).unwrap();
    StreamOwned::new(session.unwrap(), socket)
}

impl Visit {
    fn to(gateway: &Gateway, client: &Arc<ClientConfig>) -> Self {
        let mut stream = connect(gateway, client);
        let request = "POST /v1/vehicles/car HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\nblob";
        stream.write_all(request.as_bytes()).unwrap();
        let mut line = String::new();
        BufReader::new(&mut stream).read_line(&mut line).unwrap();
        Self { status: line[9..12].parse().unwrap(), session: stream.conn }
    }

    /// Its status, and whether it resumed a session.
    fn outcome(&self) -> (u16, bool) {
        (self.status, self.session.handshake_kind() == Some(Resumed))
    }
}

/// They resume by a ticket of TLS 1.3, by a ticket of TLS 1.2, and by a session id.
fn clients_of_each_kind(authority: &Authority, card: &Card) -> [Arc<ClientConfig>; 3] {
    let mut clients = [&TLS13, &TLS12, &TLS12]
        .map(|it| authority.client_with(Some(card), default_provider(), &[it]));
    Arc::make_mut(&mut clients[2]).resumption =
        Resumption::default().tls12_resumption(Tls12Resumption::SessionIdOnly);
    clients
}

fn guarded() -> (Host, Authority) {
    let host = Host::new(&format!("{TLS} {CERTIFICATES}"));
    let authority = Authority::new(&host);
    authority.write("ticket-keys", OLD_KEY);
    (host, authority)
}

#[test]
fn a_client_gets_its_strongest_key_exchange_and_the_cheapest_cipher_that_matches_it() {
    let (host, authority) = guarded();
    let gateway = host.start("");
    let aes_256 = TLS13_AES_256_GCM_SHA384;
    let aes_128 = TLS13_AES_128_GCM_SHA256;
    let chacha = TLS13_CHACHA20_POLY1305_SHA256;
    for (groups, suites, group, suite) in [
        (&[X25519, secp256r1][..], &[aes_256, chacha, aes_128][..], X25519, aes_128),
        (&[secp256r1], &[aes_256, aes_128], secp256r1, aes_128),
        (&[X25519], &[chacha, aes_128], X25519, chacha),
        (&[secp256r1], &[aes_256], secp256r1, aes_256),
        (&[X25519, secp256r1, secp384r1], &[aes_256, aes_128], secp384r1, aes_256),
        (&[secp384r1, X25519MLKEM768], &[aes_256, aes_128], X25519MLKEM768, aes_256),
    ] {
        let mut offer = default_provider();
        offer.kx_groups.retain(|it| groups.contains(&it.name()));
        offer.kx_groups.sort_by_key(|it| groups.iter().position(|group| *group == it.name()));
        offer.cipher_suites.retain(|it| suites.contains(&it.suite()));
        offer.cipher_suites.sort_by_key(|it| suites.iter().position(|suite| *suite == it.suite()));
        let client = authority.client_with(Some(&authority.card("car")), offer, &[&TLS13]);
        let Visit { status, session } = Visit::to(&gateway, &client);
        assert_eq!(status, 202);
        assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), group);
        assert_eq!(session.negotiated_cipher_suite().unwrap().suite(), suite, "{groups:?}");
    }
}

#[test]
fn each_signature_of_a_chain_is_verified_once() {
    for version in [&TLS13, &TLS12] {
        let (host, authority) = guarded();
        let (plant, _) = authority.subordinate(&Host::new(""));
        // Enough for the intermediate and two vehicles. Any further signature counts as wrong.
        let gateway = host.start_with_faults("certificate-signature=3*off->return", "");
        let [first, second, third] = std::array::from_fn(|_| {
            let card = plant.card_with_chain("car");
            authority.client_with(Some(&card), default_provider(), &[version])
        });
        for is_resumed in [false, true, true] {
            assert_eq!(Visit::to(&gateway, &first).outcome(), (202, is_resumed));
            assert_eq!(Visit::to(&gateway, &second).outcome(), (202, is_resumed));
        }
        assert_eq!(Visit::to(&gateway, &third).outcome(), (401, false));
    }
}

#[test]
fn a_verified_signature_does_not_outlast_the_trust_in_its_signer() {
    let (host, authority) = guarded();
    let (plant, serial) = authority.subordinate(&Host::new(""));
    let gateway = host.start(SHARED);
    let client = authority.client(Some(&plant.card_with_chain("car")));
    assert_eq!(Visit::to(&gateway, &client).outcome(), (202, false));

    // All its names are the same, and only the keys differ.
    let namesake = Authority::new(&Host::new(""));
    let (forged_plant, _) = namesake.subordinate(&Host::new(""));
    let forger = authority.client(Some(&forged_plant.card_with_chain("car")));
    for _ in 0..2 {
        assert_eq!(Visit::to(&gateway, &forger).outcome(), (401, false));
    }

    authority.revoke(&[serial]);
    reload(&gateway);
    assert_eq!(Visit::to(&gateway, &client).outcome(), (401, true));
    authority.revoke(&[]);
    reload(&gateway);
    assert_eq!(Visit::to(&gateway, &client).outcome(), (202, true));

    let elsewhere = Host::new("");
    let other = Authority::new(&elsewhere);
    ["ca.pem", "crl.pem"].into_iter().for_each(|name| authority.write(name, &other.read(name)));
    reload(&gateway);
    assert_eq!(Visit::to(&gateway, &client).outcome(), (401, true));
}

#[test]
fn a_session_resumes_on_another_gateway_only_with_shared_keys() {
    for version in [&TLS13, &TLS12] {
        let (host, authority) = guarded();
        let card = authority.card("car");
        let client = authority.client_with(Some(&card), default_provider(), &[version]);
        for (flags, is_resumed) in [("", false), ("", false), (SHARED, false), (SHARED, true)] {
            let gateway = host.start(flags);
            assert_eq!(Visit::to(&gateway, &client).outcome(), (202, is_resumed), "{flags}");
            gateway.stop();
        }
    }
}

#[test]
fn sessions_outlast_a_rotation_of_ticket_keys_and_end_with_their_key() {
    let (host, authority) = guarded();
    let gateway = host.start(SHARED);
    let [busy, parked] = std::array::from_fn(|_| authority.client(Some(&authority.card("car"))));
    assert_eq!(Visit::to(&gateway, &parked).outcome(), (202, false));
    assert_eq!(Visit::to(&gateway, &busy).outcome(), (202, false));
    for file in [
        format!("\u{feff}# Rotated daily\r\n{OLD_KEY} \r\n\r\n{NEW_KEY}\r\n"),
        // A bad file leaves the keys as they were.
        String::new(),
        format!("{NEW_KEY}\n{OLD_KEY}\n"),
        NEW_KEY.to_owned(),
    ] {
        authority.write("ticket-keys", &file);
        reload(&gateway);
        assert_eq!(Visit::to(&gateway, &busy).outcome(), (202, true), "{file}");
    }
    assert_eq!(Visit::to(&gateway, &parked).outcome(), (202, false));
    authority.write("ticket-keys", "# withdrawn\n");
    reload(&gateway);
    assert_eq!(Visit::to(&gateway, &busy).outcome(), (202, false));
    let counted = |kind| gateway.metric(&format!("tls_handshakes_total{{kind=\"{kind}\"}}"));
    assert_eq!(["full", "resumed"].map(counted), [4.0, 4.0]);
}

#[test]
fn a_session_ends_a_day_after_its_full_handshake() {
    let (host, authority) = guarded();
    let clock = WallClock::of(&host);
    let gateway = clock.start(SHARED);
    let clients = clients_of_each_kind(&authority, &authority.card("car"));
    for (ahead, is_resumed) in [(0, false), (DAY - 600, true), (DAY + 1, false), (DAY + 2, true)] {
        clock.set_ahead(ahead);
        let outcomes = clients.each_ref().map(|client| Visit::to(&gateway, client).outcome());
        assert_eq!(outcomes, [(202, is_resumed); 3], "{ahead} s");
    }
}

#[test]
fn a_session_ends_with_its_certificate_and_a_refused_one_gets_none() {
    let (host, authority) = guarded();
    let clock = WallClock::of(&host);
    let gateway = clock.start(SHARED);
    let card = authority.card_until("car", unix_seconds() + 3600);
    let clients = clients_of_each_kind(&authority, &card);
    for (ahead, outcome) in
        [(0, (202, false)), (0, (202, true)), (3601, (401, false)), (3601, (401, false))]
    {
        clock.set_ahead(ahead);
        let outcomes = clients.each_ref().map(|client| Visit::to(&gateway, client).outcome());
        assert_eq!(outcomes, [outcome; 3], "{ahead} s");
    }
}

#[test]
fn a_session_from_before_certificates_were_needed_is_not_resumed() {
    let host = Host::new(TLS);
    let authority = Authority::new(&host);
    authority.write("pmgate.toml", "allow_anonymous = true");
    let gateway = host.start("--config pmgate.toml");
    let clients = clients_of_each_kind(&authority, &authority.card("car"));
    let outcomes = || clients.each_ref().map(|client| Visit::to(&gateway, client).outcome());
    assert_eq!([outcomes(), outcomes()], [[(202, false); 3], [(202, true); 3]]);
    authority.write("pmgate.toml", "tls_client_ca = 'ca.pem'");
    assert_contains(&reload(&gateway), "reloaded");
    assert_eq!(outcomes(), [(202, false); 3]);
}

/// The gateway sleeps until a record is whole, and must not sleep through the small one after it.
#[test]
fn records_of_any_size_may_come_in_packets_of_any_size() {
    let (host, authority) = guarded();
    let gateway = host.start("");
    let mut stream = connect(&gateway, &authority.client(Some(&authority.card("car"))));
    stream.conn.complete_io(&mut stream.sock).unwrap();
    let head = b"POST /v1/vehicles/car HTTP/1.1\r\nhost: a\r\ncontent-length: 20001\r\n\r\n";
    for packet_len in [3, 1400, 16_000, 16_500] {
        let mut records = Vec::new();
        for part in [&head[..], &[7; 20_000], &[7]] {
            stream.conn.writer().write_all(part).unwrap();
            while stream.conn.wants_write() {
                stream.conn.write_tls(&mut records).unwrap();
            }
        }
        for packet in records.chunks(packet_len) {
            stream.sock.write_all(packet).unwrap();
            std::thread::yield_now();
        }
        // Up to the end of the answer's JSON.
        let mut answer = Vec::new();
        BufReader::new(&mut stream).read_until(b'}', &mut answer).unwrap();
        assert!(answer.starts_with(b"HTTP/1.1 202"), "{}", answer.escape_ascii());
    }
}

#[test]
fn a_bad_file_of_ticket_keys_is_refused_without_showing_a_key() {
    let (host, authority) = guarded();
    for (file, problem) in [
        ("\n".to_owned(), "it is empty"),
        (format!("{OLD_KEY}\nhunter2\n"), "line 2 is not a key"),
        (authority.read("key.pem"), "line 1 is not a key"),
        (format!("{OLD_KEY}\n").repeat(9), "the limit is 8"),
    ] {
        authority.write("ticket-keys", &file);
        let (status, errors) = host.fail_to_start(SHARED);
        assert_eq!(status, 2);
        assert_contains(&errors, problem);
        assert!(!errors.contains(OLD_KEY) && !errors.contains("hunter2"), "{errors}");
    }
    assert_contains(&Host::new("").fail_to_start(SHARED).1, "needs --tls-cert");
}

#[test]
fn the_load_makes_visits_over_each_protocol() {
    let (host, authority) = guarded();
    authority.card("car").save(host.folder.path(), "car.pem", "car.key");
    let gateway = host.start("--mqtt-listen 127.0.0.1:0");
    let (https, mqtts) = (gateway.url.clone(), gateway.mqtt_url());
    for way in [https.clone(), format!("{https} --http2"), format!("{https} --grpc"), mqtts] {
        for (flags, resumed) in [("--tls-curve p256", 0), ("--resume-sessions", 10)] {
            let (status, output, errors) = run(&mut host.pmgate(&format!(
                "load --json --url {way} --tls-ca ca.pem --tls-cert car.pem --tls-key car.key \
                 --visits {flags} --count 12 --connections 2 --size 70KB --duration 2min"
            )));
            assert_eq!(status, 0, "{errors}");
            let result: serde_json::Value = serde_json::from_str(&output).unwrap();
            let counts = ["accepted", "connections", "resumed_sessions"].map(|it| &result[it]);
            assert_eq!(counts, [12, 12, resumed], "{way} {flags}");
        }
    }
    assert_eq!(gateway.backlog().0, 96);
}
