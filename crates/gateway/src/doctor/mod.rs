//! Holds this host, the media, the brokers and the store against the settings. It leaves nothing behind.

mod kafka;
mod machine;
mod replica;
mod store;

use serde::Serialize;

use crate::identity::Gate;
use crate::service::read_files;
use crate::settings::Settings;

const DAY: u64 = 86_400;
const SOON: u64 = 21 * DAY;

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// All is well.
    Ok,
    /// It works, with a risk or a cost.
    Warn,
    /// The gateway cannot work, or blobs can be lost.
    Fail,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// How bad it is.
    pub level: Level,
    /// What was checked.
    pub check: &'static str,
    /// What was found.
    pub found: String,
    /// What to do about it.
    pub remedy: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, check: &'static str, found: impl ToString) {
        self.0.push(Finding { level: Level::Ok, check, found: found.to_string(), remedy: None });
    }

    fn flag(
        &mut self,
        level: Level,
        check: &'static str,
        found: impl ToString,
        remedy: impl ToString,
    ) {
        self.0.push(Finding {
            level,
            check,
            found: found.to_string(),
            remedy: Some(remedy.to_string()),
        });
    }

    /// `found` is well if `is_well`, and is otherwise flagged.
    fn expect(
        &mut self,
        is_well: bool,
        level: Level,
        check: &'static str,
        found: impl ToString,
        remedy: impl ToString,
    ) {
        if is_well { self.ok(check, found) } else { self.flag(level, check, found, remedy) }
    }
}

/// Runs every check. It blocks for some seconds if the brokers do not answer.
pub fn examine(settings: &Settings) -> Vec<Finding> {
    let mut findings = Findings::default();
    machine::examine(settings, &mut findings);
    credentials(settings, &mut findings);
    mqtt(settings, &mut findings);
    kafka::examine(settings, &mut findings);
    store::examine(settings, &mut findings);
    replica::examine(settings, &mut findings);
    findings.0
}

fn credentials(settings: &Settings, findings: &mut Findings) {
    for warning in &settings.warnings {
        findings.flag(
            Level::Warn,
            "settings",
            warning,
            "Change the settings, unless that is meant.",
        );
    }
    let gate = match read_files(settings) {
        Ok(gate) => gate,
        Err(problem) => {
            return findings.flag(
                Level::Fail,
                "credentials",
                problem,
                "Correct the file, or the setting that names it.",
            );
        }
    };
    let is_open = !settings.credentials.are_required();
    let found = if is_open { "vehicles show none" } else { "vehicles must show one" };
    let remedy = "Whoever reaches the port can post as any vehicle. Give --tls-client-ca, --jwks or --tokens.";
    // Not by --listen, since systemd may pass a socket in its place.
    let is_exposed = is_open && settings.credentials.allow_anonymous;
    findings.expect(!is_exposed, Level::Warn, "credentials", found, remedy);

    for warning in gate.warnings() {
        let remedy = "Correct the file, unless that is meant, and send the gateway SIGHUP.";
        findings.flag(Level::Warn, "credentials", warning, remedy);
    }
    match gate.fetch_keys() {
        None => {}
        Some(Ok(warnings)) => {
            findings.ok("keys", "the issuer gives a set of keys for JWTs");
            for warning in warnings {
                findings.flag(
                    Level::Warn,
                    "keys",
                    warning,
                    "Tell the issuer's owner, unless that is meant.",
                );
            }
        }
        Some(Err(problem)) => {
            let remedy =
                "Check --jwks and the issuer. The last good set stays in force, if there is one.";
            findings.flag(Level::Fail, "keys", problem, remedy);
        }
    }
    expiries(&gate, findings);
}

fn mqtt(settings: &Settings, findings: &mut Findings) {
    let Some(address) = settings.mqtt.listen else { return };
    let has_tls = settings.credentials.tls.is_some();
    let topics = Vec::from_iter(settings.mqtt.topics.iter().map(ToString::to_string)).join(", ");
    let transport = if has_tls { "over TLS" } else { "in clear text" };
    let found = format!("{address} takes MQTT {transport}, on the topics {topics}");
    // Many clients choose the transport by the port's number.
    let is_misleading = address.port() == if has_tls { 1883 } else { 8883 };
    let remedy =
        "Clients expect clear text on 1883 and TLS on 8883. Change --mqtt-listen or --tls-cert.";
    findings.expect(!is_misleading, Level::Warn, "mqtt", found, remedy);
}

fn expiries(gate: &Gate, findings: &mut Findings) {
    let now = crate::util::unix_millis() / 1000;
    // One that has expired is among the gate's warnings.
    for authority in gate.authorities().iter().filter(|it| (now..=now + SOON).contains(&it.expiry))
    {
        let found = format!("{authority} expires in {} days", (authority.expiry - now) / DAY);
        let remedy = "Add its successor to --tls-client-ca, and send the gateway SIGHUP.";
        findings.flag(Level::Warn, "certificates", found, remedy);
    }
    for (setting, expiry) in gate.expiries() {
        let (level, found) = match expiry.checked_sub(now) {
            Some(left) => (Level::Warn, format!("--{setting} runs out in {} days", left / DAY)),
            // An old list still revokes what it names.
            None if setting == "tls-crl" => (Level::Warn, "--tls-crl is out of date".to_owned()),
            None => (Level::Fail, format!("--{setting} has expired")),
        };
        findings.expect(
            expiry > now + SOON,
            level,
            "certificates",
            found,
            "Renew it, and send the gateway SIGHUP.",
        );
    }
}
