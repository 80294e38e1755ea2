use crate::support::pki::{Certificate, EC, List, Pki, reload, wait_for_log};
use crate::support::*;

const HOLD: &str = "holdInstruction,holdInstructionReject";
const REVOKED: &str = "the client certificate is revoked";

/// `root` has issued `car1` to `car4`, with the serials 11 to 14, and has revoked none.
fn fleet() -> (Host, Pki) {
    let host = Host::new(&format!("{TLS} {CERTIFICATES}"));
    let pki = Pki::new(&host);
    let extensions = "crlDistributionPoints = URI:http://pki.invalid/own.crl";
    for number in 1..=4 {
        let car = Certificate { extensions, ..Certificate::car("root", 10 + number) };
        pki.issue(&format!("car{number}"), car);
    }
    pki.write("crl.pem", pki.list(List::of("root", &[])));
    (host, pki)
}

/// An intermediate with the serial 2 under `root`, and `van1` and `van2` with 21 and 22 under that.
fn add_plant(pki: &Pki) -> String {
    let plant = pki.issue("plant", Certificate::authority("/CN=plant", Some("root"), 2));
    pki.issue("van1", Certificate::car("plant", 21));
    pki.issue("van2", Certificate::car("plant", 22));
    plant
}

fn scoped(point: &str) -> String {
    format!("issuingDistributionPoint = critical, @point\n[point]\n{point}\n[name]\nCN = CRL1")
}

#[track_caller]
fn put_in_force(pki: &Pki, gateway: &Gateway, lists: impl AsRef<[u8]>) {
    pki.write("crl.pem", lists);
    assert_contains(&reload(gateway), "reloaded");
}

/// The same list in DER, with one bit of its signature changed.
fn forged(pki: &Pki, list: List<'_>) -> Vec<u8> {
    let mut der = pki.list_as_der(&pki.list(list));
    *der.last_mut().unwrap() ^= 1;
    der
}

#[test]
fn a_list_revokes_whatever_its_distribution_point() {
    let (host, pki) = fleet();
    let shard =
        |point, entries| pki.list(List { extensions: &scoped(point), ..List::of("root", entries) });
    let shards = [
        shard("fullname = dirName:name", &[(11, "")]),
        shard("fullname = URI:http://pki.invalid/other.crl", &[(12, "keyCompromise")]),
        shard("fullname = URI:http://pki.invalid/own.crl", &[(13, "")]),
    ];
    let assert_all_count = |gateway: &Gateway| {
        ["car1", "car2", "car3"].iter().for_each(|car| pki.assert_refused(gateway, car, REVOKED));
        pki.assert_accepted(gateway, "car4");
    };
    pki.write("crl.pem", shards.concat());
    assert_all_count(&host.start(""));
    pki.write("crl.pem", shards.map(|pem| pki.list_as_der(&pem)).concat());
    assert_all_count(&host.start(""));
}

#[test]
fn a_delta_list_adds_revocations_and_lifts_only_holds() {
    let (host, pki) = fleet();
    let base = pki.list(List::of("root", &[(11, HOLD), (12, "keyCompromise"), (13, HOLD)]));
    let changes = [(11, "removeFromCRL"), (12, "removeFromCRL"), (14, "")];
    let extensions = "authorityKeyIdentifier = keyid\n2.5.29.27 = critical, ASN1:INTEGER:1";
    let delta = pki.list(List { number: Some(2), extensions, ..List::of("root", &changes) });
    pki.write("crl.pem", format!("{delta}{base}"));
    let gateway = host.start("--tls-crl-required");
    pki.assert_accepted(&gateway, "car1");
    ["car2", "car3", "car4"].iter().for_each(|car| pki.assert_refused(&gateway, car, REVOKED));

    let newer = pki.list(List { number: Some(3), ..List::of("root", &[(11, HOLD)]) });
    put_in_force(&pki, &gateway, format!("{base}{delta}{newer}"));
    wait_for_log(&gateway, "on line 1, from \"CN=root\", is not used, since the X509 CRL on line");
    pki.assert_refused(&gateway, "car1", REVOKED);
    pki.assert_accepted(&gateway, "car3");

    put_in_force(&pki, &gateway, &delta);
    wait_for_log(&gateway, "is a delta list whose base is not in the file");
    pki.assert_refused(&gateway, "car4", REVOKED);
    pki.assert_refused(&gateway, "car3", "has no revocation list");
}

#[test]
fn lists_and_authorities_joined_without_a_newline_all_count() {
    let (host, pki) = fleet();
    let other = pki.issue("other", Certificate::authority("/CN=other", None, 1));
    pki.issue("bus1", Certificate::car("other", 11));
    pki.issue("bus2", Certificate::car("other", 12));
    pki.write("ca.pem", [pki.read("root.pem").trim_end(), &other].concat());
    let lists = [List::of("root", &[(11, "")]), List::of("other", &[(12, "")])];
    pki.write("crl.pem", lists.map(|it| pki.list(it).trim_end().to_owned()).concat());
    let gateway = host.start("");
    ["car1", "bus2"].iter().for_each(|name| pki.assert_refused(&gateway, name, REVOKED));
    ["car2", "bus1"].iter().for_each(|name| pki.assert_accepted(&gateway, name));
}

#[test]
fn a_list_that_cannot_be_used_refuses_the_file() {
    let (host, pki) = fleet();
    let empty = List::of("root", &[]);
    let good = pki.list(empty);
    let after_a_good_one = |list| format!("{good}{}", pki.list(list)).into_bytes();
    let indirect = scoped("indirectCRL = TRUE");
    let der = pki.list_as_der(&good);
    for (lists, problem) in [
        (after_a_good_one(List { extensions: &indirect, ..empty }), "an indirect list"),
        (
            after_a_good_one(List { extensions: "1.2.3.4 = critical, ASN1:NULL", ..empty }),
            "critical extension 1.2.3.4",
        ),
        (after_a_good_one(List { options: "-md sha1", ..empty }), "is signed with"),
        (format!("{good}{}", &good[..100]).into_bytes(), "cut short"),
        (format!("{good}{}", &good[30..]).into_bytes(), "has no BEGIN line"),
        (format!("{good}{}", good.replace("X509 CRL", "PKCS7")).into_bytes(), "the PKCS7 on line"),
        ([good.as_bytes(), &der].concat(), "is binary"),
        ([&der, &der[..100]].concat(), "list 2: it is cut short"),
        (forged(&pki, empty), "a signature that its authority's key does not verify"),
    ] {
        pki.write("crl.pem", lists);
        let (status, _, errors) = run(&mut host.pmgate(&check(&host)));
        assert_eq!(status, 2, "{problem}: {errors}");
        assert_contains(&errors, problem);
    }
    pki.write("crl.pem", &good);
    pki.write("ca.pem", pki.read("root.pem") + &good);
    let (status, _, errors) = run(&mut host.pmgate(&check(&host)));
    assert_eq!(status, 0, "{errors}");
    assert_contains(&errors, "is not used, since only those in --tls-crl count");
    let without_lists = check(&host).replace("--tls-crl crl.pem", "");
    let (status, _, errors) = run(&mut host.pmgate(&without_lists));
    assert_eq!(status, 2, "{errors}");
    assert_contains(&errors, "it belongs in --tls-crl");
    let (status, _, errors) = run(&mut host.pmgate(&format!("{without_lists} --tls-crl ./ca.pem")));
    assert_eq!((status, &errors[..]), (0, ""));
}

fn check(host: &Host) -> String {
    format!("config check --brokers {} {TLS} {CERTIFICATES}", host.door.address())
}

#[test]
fn an_issuer_without_a_list_is_warned_of_and_no_other() {
    let (host, pki) = fleet();
    add_plant(&pki);
    let gateway = host.start("");
    pki.assert_accepted(&gateway, "car1");
    pki.assert_accepted(&gateway, "van1");
    wait_for_log(&gateway, "the authority \"CN=plant\" has no revocation list");
    assert!(!gateway.output().contains("CN=root"), "{}", gateway.output());
    gateway.kill();

    pki.write("crl.pem", pki.list(List::of("plant", &[(21, "")])));
    let gateway = host.start("");
    pki.assert_accepted(&gateway, "van2");
    pki.assert_refused(&gateway, "van1", REVOKED);
    wait_for_log(&gateway, REVOKED);
    let output = gateway.output();
    assert!(!output.contains("no list") && !output.contains("no revocation list"), "{output}");
}

#[test]
fn crl_required_refuses_the_vehicles_of_an_issuer_without_a_list() {
    let (host, pki) = fleet();
    add_plant(&pki);
    let gateway = host.start("--tls-crl-required");
    let lack = "\"CN=plant\" of the client certificate has no revocation list";
    pki.assert_accepted(&gateway, "car1");
    pki.assert_refused(&gateway, "van1", lack);
    let of_authorities = List { extensions: &scoped("onlyCA = TRUE"), ..List::of("plant", &[]) };
    put_in_force(&pki, &gateway, pki.list(of_authorities));
    pki.assert_refused(&gateway, "van1", lack);
    put_in_force(&pki, &gateway, pki.list(List::of("plant", &[])));
    pki.assert_accepted(&gateway, "van1");
    wait_for_log(&gateway, "--tls-crl has no list from an authority in --tls-client-ca");
    put_in_force(&pki, &gateway, forged(&pki, List::of("plant", &[])));
    pki.assert_refused(&gateway, "van1", "whose signature is wrong");
}

#[test]
fn a_revoked_intermediate_is_named_wherever_it_comes_from() {
    let (host, pki) = fleet();
    let plant = add_plant(&pki);
    let line = pki.issue("line", Certificate::authority("/CN=line", Some("plant"), 3));
    pki.issue("van3", Certificate::car("line", 31));
    pki.write("crl.pem", pki.list(List::of("root", &[(2, "")])));
    let root = pki.read("root.pem");
    for bundle in [root.clone(), format!("{line}{plant}{root}"), plant] {
        pki.write("ca.pem", bundle);
        let gateway = host.start("");
        for van in ["van1", "van3"] {
            pki.assert_refused(&gateway, van, "\"CN=plant\" of the client certificate is revoked");
        }
    }
}

#[test]
fn lists_of_version_1_tell_namesakes_apart_by_any_kind_of_key() {
    let (host, pki) = fleet();
    let kinds = [
        (EC, "-md sha512"),
        ("ec -pkeyopt ec_paramgen_curve:P-384", "-md sha384"),
        ("rsa:2048", ""),
        ("rsa:2048", "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"),
        ("ed25519", ""),
    ];
    let mut bundle = String::new();
    let mut lists = String::new();
    for (serial, (key, options)) in (100..).zip(kinds) {
        let issuer = &format!("root{serial}");
        bundle +=
            &pki.issue(issuer, Certificate { key, ..Certificate::authority("/CN=root", None, 1) });
        pki.issue(&format!("revoked{serial}"), Certificate::car(issuer, serial));
        // A namesake has revoked this serial.
        pki.issue(&format!("valid{serial}"), Certificate::car(issuer, 100 + (serial + 1) % 5));
        lists += &pki.list(List { issuer, entries: &[(serial, "")], options, ..List::default() });
    }
    pki.write("ca.pem", bundle);
    pki.write("crl.pem", lists);
    let gateway = host.start("--tls-crl-required");
    for serial in 100..105 {
        pki.assert_refused(&gateway, &format!("revoked{serial}"), REVOKED);
        pki.assert_accepted(&gateway, &format!("valid{serial}"));
    }
}

#[test]
fn namesakes_outside_the_bundle_keep_their_lists_that_name_no_key() {
    let (host, pki) = fleet();
    for (serial, plant) in [(2, "old"), (3, "new")] {
        pki.issue(plant, Certificate::authority("/CN=plant", Some("root"), serial));
        for van in 21..=24 {
            pki.issue(&format!("{plant}{van}"), Certificate::car(plant, van));
        }
    }
    let lists = [("old", 1, &[(21, "")]), ("new", 2, &[(22, HOLD)]), ("new", 3, &[(23, "")])];
    let lists = lists.map(|(issuer, number, entries)| {
        pki.list(List { issuer, entries, number: Some(number), ..List::default() })
    });
    pki.write("crl.pem", lists.concat());
    let gateway = host.start("--tls-crl-required");
    wait_for_log(&gateway, "if one key has signed both");
    pki.assert_refused(&gateway, "old21", REVOKED);
    pki.assert_accepted(&gateway, "old24");
    // No vehicle has brought the other key yet, so its lists might be damaged ones of this key.
    pki.assert_refused(&gateway, "old23", REVOKED);
    pki.assert_refused(&gateway, "new23", REVOKED);
    ["new21", "new22", "old23"].iter().for_each(|van| pki.assert_accepted(&gateway, van));
}

#[test]
fn a_list_of_200_000_entries_takes_little_memory() {
    let (host, pki) = fleet();
    let before = host.start("").memory("VmHWM");
    let serials = (1000..201_000).chain([12]);
    let entries = Vec::from_iter(serials.map(|serial| (serial, "keyCompromise")));
    pki.write("crl.pem", pki.list(List::of("root", &entries)));
    let gateway = host.start("");
    assert_contains(&reload(&gateway), "reloaded");
    pki.assert_accepted(&gateway, "car1");
    pki.assert_refused(&gateway, "car2", REVOKED);
    let peak = gateway.memory("VmHWM");
    assert!(peak < before + 40, "{peak} MiB, and {before} with an empty list");
}
