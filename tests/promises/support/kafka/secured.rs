//! A broker that wants TLS and a password, and holds its users to their rights.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use super::{Broker, lasting_folder};
use crate::support::{Door, run};

/// Each has the password `secret`. `gate` may do anything, as may whoever uses the plain listener.
const USERS: [&str; 4] = ["gate", "watcher", "writer", "transactor"];

/// Those who are given rights, and the rights. `transactor` has just what the manual asks for.
const RIGHTS: [(&[&str], &str); 4] = [
    (&["watcher", "writer"], "--operation Describe --topic topic- --topic progress-"),
    (&["writer", "transactor"], "--operation Write --topic topic-"),
    (&["transactor"], "--operation Write --transactional-id pmgate- --topic progress-"),
    (&["transactor"], "--operation Read --operation Create --topic progress-"),
];

impl Broker {
    /// The broker of all tests that need credentials or ACLs.
    pub fn secured() -> &'static Self {
        static SECURED: LazyLock<Broker> = LazyLock::new(|| {
            let folder = lasting_folder("secured-broker");
            certify(&folder);
            let port = Broker::free_ports();
            let broker = Broker::prepare(folder.clone(), port, properties(&folder, port));
            broker.start();
            broker.add_users();
            broker
        });
        &SECURED
    }

    /// The listener with TLS and SASL.
    pub fn secured_address(&self) -> String {
        format!("127.0.0.1:{}", self.port + 2)
    }

    /// A listener that advertises an address at which no broker answers.
    pub fn misadvertised_address(&self) -> String {
        format!("127.0.0.1:{}", self.port + 3)
    }

    /// The certificate of the secured listener, which is its own authority.
    pub fn authority(&self) -> PathBuf {
        self.folder.join("ca.pem")
    }

    /// The flags that reach the secured listener as `user`.
    pub fn flags_of(&self, user: &str) -> String {
        format!(
            "--brokers {} -X security.protocol=sasl_ssl -X ssl.ca.location={} \
             -X sasl.mechanism=PLAIN -X sasl.username={user} -X sasl.password=secret",
            self.secured_address(),
            self.authority().display()
        )
    }

    fn add_users(&self) {
        let mut scram = self.tool("kafka.admin.ConfigCommand");
        scram.args(["--alter", "--add-config", "SCRAM-SHA-512=[password=secret]"]);
        scram.args(["--entity-type", "users", "--entity-name", "gate"]);
        let grants = RIGHTS.map(|(users, rights)| {
            let mut grant = self.tool("org.apache.kafka.tools.AclCommand");
            grant.args(["--add", "--resource-pattern-type", "prefixed"]).args(rights.split(' '));
            grant.args(users.iter().map(|user| format!("--allow-principal=User:{user}")));
            grant
        });
        thread::scope(|scope| {
            for mut command in grants.into_iter().chain([scram]) {
                scope.spawn(move || {
                    let (status, output, errors) = run(&mut command);
                    assert_eq!(status, 0, "{output}{errors}");
                });
            }
        });
    }
}

fn certify(folder: &Path) {
    let arguments = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker -keyout key.pem \
                     -out ca.pem -addext subjectAltName=IP:127.0.0.1";
    let mut openssl = Command::new("openssl");
    assert_eq!(run(openssl.args(arguments.split(' ')).current_dir(folder)).0, 0);
    let pem = ["key.pem", "ca.pem"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    fs::write(folder.join("store.pem"), pem.concat()).unwrap();
}

fn properties(folder: &Path, port: u16) -> Vec<String> {
    let [plain, controller, secured, astray] =
        [0, 1, 2, 3].map(|it| format!("127.0.0.1:{}", port + it));
    let listeners = format!("PLAINTEXT://{plain},CONTROLLER://{controller},SASL_SSL://{secured}");
    let module = "org.apache.kafka.common.security";
    let users = USERS.map(|user| format!("user_{user}=\"secret\"")).join(" ");
    vec![
        format!("listeners={listeners},ASTRAY://{astray}"),
        format!("advertised.listeners={listeners},ASTRAY://{}", Door::closed().address()),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,ASTRAY:PLAINTEXT".into(),
        "ssl.keystore.type=PEM".into(),
        format!("ssl.keystore.location={}/store.pem", folder.display()),
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512".into(),
        format!("listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required {users};"),
        format!("listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;"),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".into(),
        "super.users=User:ANONYMOUS;User:gate".into(),
    ]
}
