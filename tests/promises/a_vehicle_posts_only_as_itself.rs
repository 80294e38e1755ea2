use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::*;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};
use tokio_rustls::rustls::{ALL_VERSIONS, ClientConnection, StreamOwned};
use tonic::Code;

use crate::support::pki::{reload, wait_for_log};
use crate::support::*;

/// A gateway that takes all three kinds of credential.
fn guarded() -> (Host, Authority) {
    let host = Host::new(&format!("{TLS} {CERTIFICATES} {JWTS} --tokens tokens"));
    let authority = Authority::new(&host);
    authority.write("tokens", "# relays\r\nrelay-one\r\n\r\nrelay-two\r\n");
    (host, authority)
}

/// Over HTTP, by a single call and on a stream.
#[track_caller]
fn assert_kept_out(link: &Link, status: u16, detail: &str) {
    let answer = link.post("car", b"blob");
    assert_eq!(answer.status, status, "{}", answer.text);
    assert_contains(&answer.text, detail);
    assert_eq!(answer.headers.contains_key("www-authenticate"), status == 401);
    let code = if status == 401 { Code::Unauthenticated } else { Code::PermissionDenied };
    for method in ["Append", "AppendStream"] {
        let outcome = link.call(method, &[]).send(&request("car", b"blob")).end().receive();
        assert_refused(outcome, code, detail);
    }
}

#[track_caller]
fn assert_let_in(link: &Link) {
    link.post("car", b"blob").id();
    link.append(&request("car", b"blob")).unwrap();
}

#[test]
fn with_a_certificate() {
    let (host, authority) = guarded();
    let revoked = authority.card("car");
    authority.revoke(&[revoked.serial]);
    let gateway = host.start("");
    let show = |card: Option<&Card>| Link::open(&gateway, Some(authority.client(card)));
    let of_a_namesake = Authority::new(&Host::new("")).card("car");
    for (card, status, detail) in [
        (None, 401, "needs a client certificate or a bearer token"),
        (Some(authority.card("other")), 403, "another vehicle's"),
        (Some(authority.card("CAR")), 403, "another vehicle's"),
        (Some(authority.expired_card("car")), 401, "has expired"),
        (Some(revoked), 401, "is revoked"),
        (Some(Card::self_signed("car")), 401, "not from a known authority"),
        (Some(of_a_namesake), 401, "not from a known authority"),
    ] {
        assert_kept_out(&show(card.as_ref()), status, detail);
    }
    assert_eq!(gateway.backlog(), (0, 0));
    assert_let_in(&show(Some(&authority.card("car"))));
    assert_let_in(&show(Some(&authority.card_with_dns_name("car"))));
    assert_eq!(gateway.backlog(), (4, 16));
}

#[test]
fn a_certificate_without_its_key_fails_the_handshake() {
    let (host, authority) = guarded();
    for version in ALL_VERSIONS {
        let gateway = host.start("");
        let client = authority.impostor("car", version);
        let session = ClientConnection::new(client, "127.0.0.1".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(session, TcpStream::connect(gateway.address()).unwrap());
        let post = b"POST /v1/vehicles/car HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\n\r\nx";
        let answer = stream.write_all(post).and_then(|()| stream.read_exact(&mut [0]));
        assert!(answer.is_err(), "{version:?} got an answer");
        wait_for_log(&gateway, "the client did not sign with its certificate's key");
        assert_eq!(gateway.backlog(), (0, 0));
    }
}

#[test]
fn under_several_authorities() {
    let ((host, root), elsewhere) = (guarded(), [(); 2].map(|()| Host::new("")));
    // The second has the root's name and another key.
    let ((plant, serial), successor) =
        (root.subordinate(&elsewhere[0]), Authority::new(&elsewhere[1]));
    let cards = [&root, &plant, &successor].map(|it| it.card("car"));
    let revoke = |by_root: &[u64], by_successor: &[u64]| {
        root.revoke(by_root);
        successor.revoke(by_successor);
        root.write("crl.pem", &(root.read("crl.pem") + &successor.read("crl.pem")));
    };
    revoke(&[], &[]);
    root.write("ca.pem", &[&root, &plant, &successor].map(|it| it.read("ca.pem")).concat());
    let gateway = host.start("");
    let links = cards.each_ref().map(|card| Link::open(&gateway, Some(root.client(Some(card)))));
    let statuses = || links.each_ref().map(|link| link.post("car", b"blob").status);
    assert_eq!(statuses(), [202, 202, 202]);
    revoke(&[serial], &[]);
    reload(&gateway);
    assert_eq!(statuses(), [202, 401, 202]);
    // A bad file of authorities does not hold up a new list.
    revoke(&[serial], &[cards[2].serial]);
    root.write("ca.pem", "");
    reload(&gateway);
    assert_eq!(statuses(), [202, 401, 401]);
}

#[test]
fn with_a_jwt() {
    let (host, authority) = guarded();
    let gateway = host.start("");
    let (link, signer) = (Link::open(&gateway, Some(authority.client(None))), &authority.signer);
    let (valid, now) = (claims("car", Value::Null), unix_seconds());
    let with = |changes| signer.sign(&claims("car", changes));
    let [none, body] = [json!({ "alg": "none" }), valid.clone()]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let public_as_secret = EncodingKey::from_secret(signer.key_set().as_bytes()).unwrap();
    let symmetric = jsonwebtoken::encode(&Header::default(), &valid, &public_as_secret).unwrap();
    for (token, status, detail) in [
        (signer.jwt("other"), 403, "another vehicle's"),
        (with(json!({ "exp": now - 1 })), 401, "has expired"),
        (with(json!({ "nbf": now + 3000 })), 401, "not valid yet"),
        (with(json!({ "iss": "rival" })), 401, "another issuer"),
        (with(json!({ "aud": "billing" })), 401, "another audience"),
        (with(json!({ "exp": null })), 401, "no claim `exp`"),
        (with(json!({ "aud": null })), 401, "no claim `aud`"),
        (with(json!({ "iss": null })), 401, "no claim `iss`"),
        (with(json!({ "sub": null })), 401, "no claim `sub`"),
        (Signer::new().jwt("car"), 401, "not signed by a known key"),
        (symmetric, 401, "not signed by a known key"),
        (format!("{none}.{body}."), 401, "nor a signed JWT"),
    ] {
        assert_kept_out(&link.bearing(&token), status, detail);
    }
    assert_eq!(gateway.backlog(), (0, 0));
    assert_let_in(&link.bearing(&with(json!({ "aud": ["billing", "pmgate"] }))));
    assert_kept_out(&link, 401, "needs a client certificate or a bearer token");
}

#[test]
fn unless_it_is_a_relay() {
    let (host, authority) = guarded();
    let gateway = host.start("");
    let link = Link::open(&gateway, Some(authority.client(None)));
    for token in ["relay", "relay-one2", "RELAY-ONE", "# relays"] {
        assert_kept_out(&link.bearing(token), 401, "neither a known one");
    }
    assert_eq!(gateway.backlog(), (0, 0));
    assert_let_in(&link.bearing("relay-one"));
    link.bearing("relay-two").post("any-other", b"blob").id();
}

#[test]
fn on_every_message_of_a_stream() {
    let (host, authority) = guarded();
    let (gateway, card) = (host.start(""), authority.card("car"));
    let link = Link::open(&gateway, Some(authority.client(Some(&card))));
    let mut stream = link.call("AppendStream", &[]);
    ["car", "other", "car"].iter().for_each(|it| _ = stream.send(&request(it, b"blob")));
    stream.receive().unwrap();
    assert_refused(stream.receive(), Code::PermissionDenied, "another vehicle's");
    assert_eq!(gateway.backlog().0, 1);

    let mut stream = link.call("AppendStream", &[]);
    stream.send(&request("car", b"blob")).receive().unwrap();
    authority.revoke(&[card.serial]);
    reload(&gateway);
    let outcome = stream.send(&request("car", b"blob")).receive();
    assert_refused(outcome, Code::Unauthenticated, "is revoked");
    assert_eq!(gateway.backlog().0, 2);
}

#[test]
fn and_only_until_its_jwt_expires() {
    let (host, authority) = guarded();
    let gateway = host.start("");
    let link = Link::open(&gateway, Some(authority.client(None)));
    let (mut stream, expiry) = wait_for("a stream that begins in time", || {
        let expiry = unix_seconds() + 2;
        let jwt = authority.signer.sign(&claims("car", json!({ "exp": expiry })));
        let mut stream = link.bearing(&jwt).call("AppendStream", &[]);
        stream.send(&request("car", b"blob")).receive().is_ok().then_some((stream, expiry))
    });
    wait_until("the expiry", || unix_seconds() >= expiry);
    let outcome = stream.send(&request("car", b"blob")).receive();
    assert_refused(outcome, Code::Unauthenticated, "has expired");
}

#[test]
fn in_a_resumed_session_too() {
    let (host, authority) = guarded();
    let (gateway, card) = (host.start(""), authority.card("car"));
    let client = authority.client(Some(&card));
    for resumed in [false, true] {
        let link = Link::open(&gateway, Some(client.clone()));
        assert_eq!(link.resumed, resumed);
        assert_let_in(&link);
    }
    authority.revoke(&[card.serial]);
    reload(&gateway);
    let link = Link::open(&gateway, Some(client));
    assert!(link.resumed);
    assert_kept_out(&link, 401, "is revoked");
}

#[test]
fn by_the_files_of_the_last_valid_reload() {
    let (host, authority) = guarded();
    let gateway = host.start("");
    let open = |card: Option<&Card>| Link::open(&gateway, Some(authority.client(card)));
    let (link, signer) = (open(None), Signer::new());
    authority.write("tokens", "relay-three");
    authority.write("jwks.json", &signer.key_set());
    authority.certify_gateway(2090);
    assert_contains(&reload(&gateway), "reloaded");
    let expiry = r#"certificate_expiry_timestamp_seconds{setting="tls-cert"}"#;
    assert_eq!(gateway.metric(expiry), 3_786_912_000.0);
    assert_kept_out(&link.bearing("relay-one"), 401, "neither a known one");
    assert_kept_out(&link.bearing(&authority.signer.jwt("car")), 401, "known key");

    for name in ["cert.pem", "key.pem", "ca.pem", "crl.pem", "jwks.json", "tokens"] {
        let valid = authority.read(name);
        authority.write(name, "");
        assert_contains(&reload(&gateway), name);
        assert_contains(gateway.status()["reload_error"].as_str().unwrap(), name);
        assert_let_in(&link.bearing("relay-three"));
        assert_let_in(&link.bearing(&signer.jwt("car")));
        assert_let_in(&open(Some(&authority.card("car"))));
        assert_eq!(host.fail_to_start("").0, 2, "a start with an empty {name}");
        authority.write(name, &valid);
    }
    reload(&gateway);
    assert_eq!(gateway.status()["reload_error"], Value::Null);
}

#[test]
fn and_so_does_the_load() {
    let (host, authority) = guarded();
    authority.card("car").save(host.folder.path(), "car.pem", "car.key");
    authority.write("jwts", &["a", "b"].map(|it| authority.signer.jwt(it)).join("\n"));
    let (gateway, mut stored) = (host.start(""), 0);
    for protocol in ["", "--http2", "--grpc"] {
        let load = |credential: &str| {
            let flags = "--tls-ca ca.pem --count 6 --connections 2 --size 40KB --duration 2min";
            run(&mut host
                .pmgate(&format!("load --url {} {flags} {protocol} {credential}", gateway.url)))
        };
        for credential in
            ["--tls-cert car.pem --tls-key car.key", "--jwts jwts", "--token-file tokens"]
        {
            let (status, output, errors) = load(credential);
            stored += 6;
            assert_eq!((status, gateway.backlog().0), (0, stored), "{output}{errors}");
        }
        let (status, _, errors) = load("");
        assert_eq!(status, 1);
        assert_contains(&errors, "needs a client certificate");
    }
}
