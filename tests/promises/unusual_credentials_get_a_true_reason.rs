use std::io::Write;
use std::net::TcpStream;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::pki::{CA, Certificate, Pki, reload, wait_for_log};
use crate::support::*;

const FLAGS: &str = "--tls-cert cert.pem --tls-key key.pem --tls-client-ca ca.pem --tokens tokens";

fn guarded() -> (Host, Pki) {
    let host = Host::new(FLAGS);
    let pki = Pki::new(&host);
    pki.write("tokens", "relay");
    (host, pki)
}

/// Each of `warnings` must come from a start, from `config check` and from `doctor`.
/// Returns the gateway, and the doctor's findings.
#[track_caller]
fn assert_warned_everywhere(host: &Host, flags: &str, warnings: &[&str]) -> (Gateway, Vec<Value>) {
    let ports = "--listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";
    let settings = format!("{ports} --brokers {} {FLAGS} {flags}", host.door.address());
    let (status, _, checked) = run(&mut host.pmgate(&format!("config check {settings}")));
    assert_eq!(status, 0, "{checked}");
    let (_, report, _) = run(&mut host.pmgate(&format!("doctor --json {settings}")));
    let report: Value = serde_json::from_str(&report).unwrap();
    let findings = report["findings"].as_array().unwrap().clone();
    let warned = findings.iter().filter(|it| it["level"] == "warn");
    let warned = String::from_iter(warned.map(|it| it["found"].as_str().unwrap()));
    let gateway = host.start(flags);
    for warning in warnings {
        assert_contains(&checked, warning);
        assert_contains(&warned, warning);
        wait_for_log(&gateway, warning);
    }
    (gateway, findings)
}

#[test]
fn each_unusable_key_of_a_jwks_is_named_and_so_are_its_tokens() {
    let (host, pki) = guarded();
    let signer = Signer::new();
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let good = serde_json::from_str::<Value>(&signer.key_set()).unwrap()["keys"][0].clone();
    let changed = |field: &str, value: &str| {
        let mut key = good.clone();
        key[field] = value.into();
        key
    };
    let (x, y) = (encode(&[1; 66]), encode(&[2; 66]));
    let mut with_no_operations = good.clone();
    with_no_operations["key_ops"] = json!([]);
    let keys = [
        json!({ "kid": "big", "kty": "EC", "crv": "P-521", "x": x, "y": y }),
        json!({ "kid": "weak", "kty": "RSA", "n": encode(&[0xc5; 128]), "e": "AQAB" }),
        json!({ "kty": "oct", "k": "c2VjcmV0" }),
        changed("use", "enc"),
        changed("alg", "ES384"),
        changed("y", &encode(&[7; 32])),
        json!({ "kty": "RSA", "n": encode(&[0xc5; 256]), "e": encode(&[0, 1, 0, 1]) }),
        with_no_operations,
    ];
    pki.write("jwks.json", json!({ "keys": keys }).to_string());
    let warnings = [
        "jwks.json: key \"big\" is not used: the curve \"P-521\" is not supported",
        "key \"weak\" is not used: it is an RSA key of 1024 bits",
        "key 3 is not used: it is a shared secret",
        "key 4 is not used: it is not for signatures",
        "key 5 is not used: the algorithm \"ES384\"",
        "key 6 is not used: it is not a point of its curve",
        "key 7 is not used: its `e` starts with a zero byte",
    ];
    let (gateway, _) = assert_warned_everywhere(&host, JWTS, &warnings);
    let post = |token: &str| pki.curl(&gateway, &format!("--oauth2-bearer {token}"));
    assert_contains(&post(&signer.jwt("car")), "202 ");
    for (header, reason) in [
        (json!({ "alg": "ES512", "kid": "big" }), "signed with ES512, which is not supported"),
        (json!({ "alg": "RS256", "kid": "weak" }), "an RSA key of 1024 bits"),
    ] {
        let parts =
            [header, claims("car", Value::Null)].map(|it| encode(it.to_string().as_bytes()));
        let answer = post(&format!("{}.{}", parts.join("."), encode(&[1; 132])));
        assert!(answer.starts_with("401 ") && answer.contains(reason), "{answer}");
    }

    pki.write("jwks.json", json!({ "keys": [good, changed("crv", "secp256k1")] }).to_string());
    assert_contains(&reload(&gateway), "reloaded");
    wait_for_log(&gateway, "key 2 is not used: the curve \"secp256k1\"");
}

#[test]
fn a_version_1_or_unsupported_certificate_gets_a_401_and_its_token_counts() {
    let (host, pki) = guarded();
    let gateway = host.start("");
    for (extensions, reason) in [
        ("", "the client certificate is of X.509 version 1"),
        (
            "1.2.3.4 = critical, ASN1:NULL",
            "the client certificate has the critical extension 1.2.3.4",
        ),
    ] {
        pki.issue("car", Certificate { extensions, ..Certificate::car("root", 5) });
        for version in ["--tlsv1.3", "--tls-max 1.2"] {
            let answer = pki.post(&gateway, "car", version);
            assert!(answer.starts_with("401 ") && answer.contains(reason), "{answer}");
            let with_token = format!("{version} --oauth2-bearer relay");
            assert_contains(&pki.post(&gateway, "car", &with_token), "202 ");
        }
        wait_for_log(&gateway, &format!("refused a request from 127.0.0.1 as \"car\": {reason}"));
    }
}

#[test]
fn an_intermediate_that_cannot_be_checked_is_named_with_the_cause() {
    let (host, pki) = guarded();
    let gateway = host.start("");
    let plant = Certificate::authority("/CN=plant", Some("root"), 2);
    let policy = format!("{CA}\npolicyConstraints = critical, inhibitPolicyMapping:0");
    let names =
        format!("{CA}\nnameConstraints = critical, permitted;dirName:name\n[name]\nCN = car");
    for (plant, reason) in [
        (Certificate { extensions: &names, ..plant }, "constrains directory names"),
        (Certificate { key: "rsa:1024", ..plant }, "has an RSA key of 1024 bits"),
        (
            Certificate { extensions: &policy, ..plant },
            "has the critical extension policyConstraints",
        ),
    ] {
        pki.issue("plant", plant);
        pki.issue("car", Certificate::car("plant", 5));
        pki.openssl("verify -CAfile root.pem -untrusted plant.pem car.pem");
        pki.assert_refused(
            &gateway,
            "car",
            &format!("\"CN=plant\" of the client certificate {reason}"),
        );
    }
    // The way out that the manual gives.
    pki.write("ca.pem", pki.read("plant.pem"));
    reload(&gateway);
    wait_for_log(&gateway, "policyConstraints, which is not enforced");
    pki.assert_accepted(&gateway, "car");
}

#[test]
fn a_common_name_counts_in_any_string_type() {
    let (host, pki) = guarded();
    let gateway = host.start("");
    // BMPString, T61String and PrintableString.
    for string_mask in ["MASK:0x800", "MASK:0x4", "MASK:0x2"] {
        pki.issue("car", Certificate { string_mask, ..Certificate::car("root", 5) });
        pki.assert_accepted(&gateway, "car");
    }
}

#[test]
fn a_refused_certificate_is_logged_with_its_own_flaw() {
    let (host, pki) = guarded();
    let gateway = host.start("");
    let car = Certificate::car("root", 5);
    for (certificate, reason) in [
        (Certificate { subject: "/O=fleet", ..car }, "names no vehicle"),
        (Certificate { digest: "sha1", ..car }, "has a signature by"),
        (Certificate { extensions: CA, ..car }, "is a CA certificate"),
        (Certificate { extensions: "extendedKeyUsage = serverAuth", ..car }, "without clientAuth"),
    ] {
        pki.issue("car", certificate);
        pki.assert_refused(&gateway, "car", reason);
        wait_for_log(&gateway, reason);
    }
    pki.issue("car", Certificate { subject: "/CN=bus\u{1b}[2J", ..car });
    assert_contains(&pki.post(&gateway, "car", ""), "403 ");
    wait_for_log(&gateway, "from 127.0.0.1 as \"car\": the credential is for \"bus?[2J\"");
}

#[test]
fn java_picks_its_certificate_by_the_authorities_that_are_named() {
    let (host, pki) = guarded();
    pki.issue("other", Certificate::authority("/CN=other", None, 1));
    for (name, issuer) in [("car", "root"), ("decoy", "other")] {
        pki.issue(name, Certificate::car(issuer, 5));
        pki.openssl(&format!(
            "pkcs12 -export -in {name}.pem -inkey {name}.key -name own -passout pass:password \
             -out {name}.p12"
        ));
    }
    pki.write("Vehicle.java", include_str!("support/Vehicle.java"));
    let gateway = host.start("");
    let java = format!("java Vehicle.java {}/v1/vehicles/car car.p12 decoy.p12", gateway.url);
    let (_, statuses, errors) = run(&mut pki.command(&java));
    assert_eq!(statuses, "202\n202\n", "{errors}");

    let hints =
        || run(&mut pki.command(&format!("openssl s_client -connect {}", gateway.address()))).1;
    assert_contains(&hints(), "Acceptable client certificate CA names");
    add_authorities(&pki, 10);
    reload(&gateway);
    assert_contains(&hints(), "No client certificate CA names sent");
    pki.assert_accepted(&gateway, "car");
}

fn add_authorities(pki: &Pki, count: u64) {
    let issue = |number| {
        pki.issue("extra", Certificate::authority(&format!("/CN=extra-{number}"), None, number))
    };
    pki.write("ca.pem", pki.read("ca.pem") + &String::from_iter((1..=count).map(issue)));
}

#[test]
fn a_failed_handshake_is_logged_with_the_address_and_the_reason() {
    let (host, pki) = guarded();
    pki.issue("weak", Certificate { key: "rsa:1024", ..Certificate::car("root", 5) });
    let gateway = host.start("");
    drop(TcpStream::connect(gateway.address()).unwrap());
    let failed = "a TLS handshake with 127.0.0.1 failed: the client";
    for (arguments, reason) in [
        ("--tls-max 1.2 --ciphers ECDHE-ECDSA-AES128-SHA256", "offers no cipher suite"),
        ("--tlsv1.1 --tls-max 1.1", "offers neither TLS 1.2 nor 1.3"),
        ("--tlsv1.3 --curves P-521", "offers no key exchange"),
        ("--cert weak.pem --key weak.key", "certificate has an RSA key of 1024 bits"),
        ("--cacert root.pem", "sent the alert UnknownCA"),
    ] {
        assert_eq!(pki.curl(&gateway, arguments), "000 ");
        wait_for_log(&gateway, &format!("{failed} {reason}"));
    }
    TcpStream::connect(gateway.address()).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    wait_for_log(&gateway, &format!("{failed} does not speak TLS"));
    // The probe that sent nothing is not among them.
    assert_eq!(gateway.output().matches(failed).count(), 6, "{}", gateway.output());
}

#[test]
fn one_expired_authority_among_many_is_a_warning_that_names_it() {
    let (host, pki) = guarded();
    add_authorities(&pki, 12);
    pki.issue("old", Certificate::authority("/CN=old", None, 0xabc));
    let expired = pki.openssl("x509 -in old.pem -signkey old.key -set_serial 0xabc -days -1");
    pki.write("ca.pem", [pki.read("ca.pem").as_bytes(), &expired].concat());
    let warning = "ca.pem: the authority \"CN=old\" (serial ABC) expired on";
    let (gateway, findings) = assert_warned_everywhere(&host, "", &[warning]);
    let levels = findings.iter().filter(|it| it["check"] == "certificates").map(|it| &it["level"]);
    assert_eq!(Vec::from_iter(levels), ["ok", "ok"]);
    let now = unix_seconds() as f64;
    assert!(
        gateway.metric(r#"certificate_expiry_timestamp_seconds{setting="tls-client-ca"}"#) > now
    );
    assert!(
        gateway.metric(r#"authority_expiry_timestamp_seconds{authority="CN=old",serial="ABC"}"#)
            < now
    );
}

#[test]
fn what_is_not_used_in_the_gateways_own_files_is_named() {
    let (host, pki) = guarded();
    let request = String::from_utf8(pki.openssl("req -new -key root.key -subj /CN=next")).unwrap();
    let chain = [pki.read("cert.pem").trim_end(), &pki.read("root.pem"), &request].concat();
    pki.write("cert.pem", chain);
    pki.write("key.pem", pki.read("key.pem") + &pki.read("root.key"));
    pki.write("ca.pem", pki.read("root.key") + &pki.read("root.pem"));
    pki.write("tokens", "# relays\rrelay\r\"quoted\"\r");
    let warnings = [
        "cert.pem: certificate 2, \"CN=root\", did not issue the one before it",
        "cert.pem: the CERTIFICATE REQUEST on line",
        "key.pem: the PRIVATE KEY on line 6 is not used",
        "ca.pem: the PRIVATE KEY on line 1 is not used",
        "tokens: the quotes or the separator on line 3",
    ];
    let (gateway, _) = assert_warned_everywhere(&host, "", &warnings);
    assert_contains(&pki.curl(&gateway, "--oauth2-bearer relay"), "202 ");

    pki.write("key.pem", pki.openssl("pkey -in gateway.key -aes128 -passout pass:password"));
    assert_contains(&reload(&gateway), "the ENCRYPTED PRIVATE KEY on line 1: decrypt it");
    pki.write("key.pem", pki.read("root.key"));
    assert_contains(&reload(&gateway), "does not go with --tls-cert");
}
