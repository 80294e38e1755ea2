//! Certificates and revocation lists made by `openssl`, and vehicles that show them with `curl`.
//!
//! A certificate `NAME` is the files `NAME.pem` and `NAME.key`, and `NAME.chain` has it with the
//! intermediates above it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{Gateway, Host, assert_contains, run};

pub const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
pub const CA: &str = "basicConstraints = critical, CA:TRUE";

/// Lets clients use what OpenSSL itself has retired, as an old modem does.
const LENIENT: &str = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n\
    [tls]\nCipherString = DEFAULT@SECLEVEL=0\nMinProtocol = TLSv1\n";

pub struct Pki(PathBuf);

#[derive(Clone, Copy)]
pub struct Certificate<'a> {
    /// With none, it signs itself.
    pub issuer: Option<&'a str>,
    pub subject: &'a str,
    pub serial: u64,
    /// Lines of an OpenSSL configuration. With none, it is of version 1.
    pub extensions: &'a str,
    pub key: &'a str,
    pub digest: &'a str,
    /// The string types that its subject may use.
    pub string_mask: &'a str,
}

impl<'a> Certificate<'a> {
    /// For the vehicle `car`.
    pub fn car(issuer: &'a str, serial: u64) -> Self {
        Self {
            issuer: Some(issuer),
            subject: "/CN=car",
            serial,
            extensions: "basicConstraints = CA:FALSE",
            key: EC,
            digest: "sha256",
            string_mask: "utf8only",
        }
    }

    pub fn authority(subject: &'a str, issuer: Option<&'a str>, serial: u64) -> Self {
        Self { issuer, subject, extensions: CA, ..Self::car("", serial) }
    }
}

#[derive(Clone, Copy, Default)]
pub struct List<'a> {
    pub issuer: &'a str,
    /// Each serial with its reason, which may be empty.
    pub entries: &'a [(u64, &'a str)],
    /// With none, and with no extensions, it is of version 1.
    pub number: Option<u8>,
    pub extensions: &'a str,
    /// Further arguments of `openssl ca`.
    pub options: &'a str,
}

impl<'a> List<'a> {
    pub fn of(issuer: &'a str, entries: &'a [(u64, &'a str)]) -> Self {
        let extensions = "authorityKeyIdentifier = keyid";
        Self { issuer, entries, number: Some(1), extensions, options: "" }
    }
}

impl Pki {
    /// Writes the gateway's `cert.pem` and `key.pem`, and `root`, which is also all of `ca.pem`.
    pub fn new(host: &Host) -> Self {
        let pki = Self(host.folder.path().into());
        pki.write("lenient.cnf", LENIENT);
        let extensions = "subjectAltName = IP:127.0.0.1";
        let own = Certificate { extensions, ..Certificate::authority("/CN=gateway", None, 1) };
        pki.write("cert.pem", pki.issue("gateway", own));
        pki.write("key.pem", pki.read("gateway.key"));
        pki.write("ca.pem", pki.issue("root", Certificate::authority("/CN=root", None, 1)));
        pki
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.join(name), content).unwrap();
    }

    /// A program in this folder, with its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.0).env("OPENSSL_CONF", "lenient.cnf");
        command
    }

    /// Returns what it printed.
    #[track_caller]
    pub fn openssl(&self, arguments: &str) -> Vec<u8> {
        let output = self.command(&format!("openssl {arguments}")).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}", output.stderr.escape_ascii());
        output.stdout
    }

    /// Returns it in PEM.
    #[track_caller]
    pub fn issue(&self, name: &str, certificate: Certificate<'_>) -> String {
        let Certificate { issuer, subject, serial, extensions, key, digest, string_mask } =
            certificate;
        let head = format!("[req]\nstring_mask = {string_mask}\ndistinguished_name = dn\n[dn]");
        self.write("issue.cnf", format!("{head}\n[extensions]\n{extensions}\n"));
        let signer = issuer.map(|it| format!("-CA {it}.pem -CAkey {it}.key")).unwrap_or_default();
        let version = match extensions {
            // OpenSSL needs this flag from 3.2 on, and does not know it before.
            "" if run(&mut self.command("openssl req -help")).2.contains("-x509v1") => "-x509v1",
            "" => "",
            _ => "-extensions extensions",
        };
        self.openssl(&format!(
            "req -x509 -config issue.cnf {version} {signer} -subj {subject} -set_serial {serial} \
             -days 365 -{digest} -nodes -newkey {key} -keyout {name}.key -out {name}.pem"
        ));
        let pem = self.read(&format!("{name}.pem"));
        let chain = issuer.map(|it| pem.clone() + &self.read(&format!("{it}.chain")));
        self.write(&format!("{name}.chain"), chain.unwrap_or_default());
        pem
    }

    /// Returns it in PEM. Its number is also the day of its issue.
    #[track_caller]
    pub fn list(&self, List { issuer, entries, number, extensions, options }: List<'_>) -> String {
        let line = |(serial, reason): &(u64, &str)| {
            let revocation = format!("240101000000Z,{reason}");
            let revocation = revocation.trim_end_matches(',');
            format!("R\t400101000000Z\t{revocation}\t{serial:016X}\tunknown\t/CN={serial}\n")
        };
        self.write("index", String::from_iter(entries.iter().map(line)));
        let day = number.unwrap_or(1);
        self.write("number", format!("{day:02X}\n"));
        let numbered = if number.is_some() { "crlnumber = number" } else { "" };
        let extended = if extensions.is_empty() { "" } else { "crl_extensions = extensions" };
        let head = "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = default";
        self.write(
            "list.cnf",
            format!("{head}\n{numbered}\n{extended}\n[extensions]\n{extensions}\n"),
        );
        let pem = self.openssl(&format!(
            "ca -gencrl -config list.cnf -cert {issuer}.pem -keyfile {issuer}.key -crldays 365 \
             -crl_lastupdate 202401{day:02}000000Z {options}"
        ));
        String::from_utf8(pem).unwrap()
    }

    pub fn list_as_der(&self, pem: &str) -> Vec<u8> {
        self.write("convert.pem", pem);
        self.openssl("crl -in convert.pem -outform DER")
    }

    /// Posts as `car`. Returns the status, which is 000 without an answer, and then the body.
    pub fn curl(&self, gateway: &Gateway, arguments: &str) -> String {
        let (_, output, _) = run(&mut self.command(&format!(
            "curl --disable --silent --noproxy * --max-time 120 --cacert gateway.pem --data blob \
             --write-out %{{http_code}} {arguments} {}/v1/vehicles/car",
            gateway.url
        )));
        let (body, status) = output.split_at(output.len() - 3);
        format!("{status} {body}")
    }

    pub fn post(&self, gateway: &Gateway, name: &str, arguments: &str) -> String {
        self.curl(gateway, &format!("--cert {name}.chain --key {name}.key {arguments}"))
    }

    #[track_caller]
    pub fn assert_accepted(&self, gateway: &Gateway, name: &str) {
        let answer = self.post(gateway, name, "");
        assert!(answer.starts_with("202 "), "{name}: {answer}");
    }

    #[track_caller]
    pub fn assert_refused(&self, gateway: &Gateway, name: &str, reason: &str) {
        let answer = self.post(gateway, name, "");
        assert!(answer.starts_with("401 "), "{name}: {answer}");
        assert_contains(&answer.replace("\\\"", "\""), reason);
    }
}

/// Sends SIGHUP, and returns what the gateway said of the outcome.
pub fn reload(gateway: &Gateway) -> String {
    let outcomes = || {
        let output = gateway.output();
        Vec::from_iter(output.lines().filter(|it| it.contains("reload")).map(String::from))
    };
    let before = outcomes().len();
    gateway.signal(rustix::process::Signal::HUP);
    super::wait_for("the reload", || outcomes().get(before).cloned())
}

#[track_caller]
pub fn wait_for_log(gateway: &Gateway, text: &str) {
    super::wait_until(&format!("{text:?} in the log"), || gateway.output().contains(text));
}
