//! Every setting, once. The flags, the variables and the keys of the file all come from here.

use clap::{Arg, ArgAction};

use super::defaults;

pub(super) struct Setting {
    /// The key in the file. In capitals after `PMGATE_` it is the variable.
    pub key: &'static str,
    pub form: Form,
    pub default: Option<&'static str>,
    pub needs_restart: bool,
    help: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// One value, with its name in the help.
    Value(&'static str),
    Switch,
    /// Values in order: a repeated flag, commas in the variable, and an array in the file.
    List(&'static str),
    /// `KEY=VALUE` pairs under a flag of another name, and a table in the file.
    Pairs(&'static str, &'static str),
}

const fn value(key: &'static str, name: &'static str, help: &'static str) -> Setting {
    Setting { key, form: Form::Value(name), default: None, needs_restart: false, help }
}

const fn other(key: &'static str, form: Form, help: &'static str) -> Setting {
    Setting { key, form, default: None, needs_restart: false, help }
}

impl Setting {
    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn fixed(self) -> Self {
        Self { needs_restart: true, ..self }
    }
}

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    value("config", "FILE", "A TOML file of settings. Variables win over it, and flags over both"),
    value("state_dir", "DIR", "A folder on ordinary disk for the gateway's files [default: $STATE_DIRECTORY, else ./pmgate-data]").fixed(),
    value("log", "PATH", "The ring: a file, or a device such as /dev/dax0.0 [default: log in the state directory]").fixed(),
    value("log_size", "SIZE", "From 16MiB up. An existing log changes size at a start that finds it empty [default: 1GiB for a new log, else its own]").fixed(),
    value("media", "MEDIA", "auto, dax, file or emulated. auto takes dax where the path is DAX, else file").or("auto").fixed(),
    value("listen", "ADDR", "Where vehicles connect over HTTP and gRPC").or("127.0.0.1:8080").fixed(),
    value("mqtt_listen", "ADDR", "Where vehicles connect over MQTT 3.1.1 and 5").or("off").fixed(),
    other("mqtt_topic", Form::List("PATTERN[=STREAM]"), "The topics that vehicles publish to; repeatable, and the first match counts. A level is text, +, a last #, {vehicle} or {stream}").or("v1/vehicles/{vehicle}/{stream}, v1/vehicles/{vehicle}"),
    value("mqtt_subscribe", "ANSWER", "refuse a subscription, or grant it and send nothing").or("refuse"),
    value("admin_listen", "ADDR", "Where health, metrics and status are served").or("127.0.0.1:8081").fixed(),
    value("brokers", "LIST", "Kafka's bootstrap servers. They need not be up").or("localhost:9092").fixed(),
    value("topic", "NAME", "The topic of the stream `telemetry`").or("vehicle-telemetry"),
    other("routes", Form::Pairs("--route", "STREAM=TOPIC"), "A further stream; repeatable"),
    other("kafka", Form::Pairs("-X", "KEY=VALUE"), "A librdkafka property; repeatable"),
    value("kafka_file", "FILE", "More librdkafka properties, KEY=VALUE on each line, for secrets; or a Java client.properties"),
    value("delivery", "MODE", "at-least-once, or exactly-once by Kafka transactions").or("at-least-once").fixed(),
    value("progress_topic", "NAME", "Where exactly-once keeps each lane's progress; made if absent").or("pmgate-progress").fixed(),
    value("ack_timeout", "TIME", "The longest wait for Kafka under ?ack=kafka, or for a second copy").or("10s"),
    value("ack", "LEVEL", "What an acknowledgement means: local, or replicated, which is also in Kafka or the replica store").or("local"),
    value("replica_store", "URL", "An object store for a second copy of what Kafka lacks, named as for --blob-store and shared by gateways").or("off").fixed(),
    value("replicate_after", "TIME", "What Kafka has not confirmed by then is copied to the replica store").or("1s").fixed(),
    value("rescue_after", "TIME", "Deliver the replica of any gateway that has been silent this long: 15s or more").or("off").fixed(),
    value("forward_rate", "RATE", "The most payload bytes a second sent to Kafka, as in 50MB/s").or("none"),
    value("spill_size", "SIZE", "Disk that takes the oldest backlog once the ring is half full; 0 is off").or("0").fixed(),
    value("parked_size", "SIZE", "Disk for blobs that Kafka refuses for good").or("1GiB").fixed(),
    value("idempotency_keys", "N", "How many keys are remembered [default: what fits in 1/32 of a new log]").fixed(),
    value("blob_store", "URL", "Where blobs go that are too large for Kafka: s3://bucket/prefix, gs://, az:// or file:///dir").or("off").fixed(),
    value("max_inline", "SIZE", "With a store, a larger blob goes there: up to 64MiB, and an eighth of the log").or(defaults::MAX_INLINE),
    value("staging_size", "SIZE", "Disk for large blobs and resumable uploads that are arriving or waiting").or(defaults::STAGING_SIZE).fixed(),
    value("upload_expiry", "TIME", "How long an idle resumable upload is kept, and a finished one remembered").or("24h").fixed(),
    value("max_body", "SIZE", "The largest blob: up to 64MiB and an eighth of the log, or with a store 64GiB [default: 1MB, or 1GiB with a store]"),
    value("max_inflight", "SIZE", "Memory for bodies still arriving").or(defaults::MAX_INFLIGHT),
    value("max_connections", "N", "The most connections of vehicles; lowered to fit the limit on descriptors, and by default a container's memory").or(defaults::MAX_CONNECTIONS),
    value("read_timeout", "TIME", "The longest wait for a handshake or a request's head, or silence within its body").or("30s"),
    value("idle_timeout", "TIME", "The longest wait between two requests on a connection").or("5min"),
    value("body_timeout", "TIME", "The longest time for a whole body").or("20min"),
    value("min_body_rate", "RATE", "A body slower than this is the first to be shed, and ends once it is 2 minutes behind").or("1KB/s"),
    value("vehicle_rate", "RATE", "The most requests from one vehicle, as in 10/s or 30/min").or("none"),
    other("priority", Form::List("STREAM"), "A stream with a reserved share of the log and the memory, which goes first under --forward-rate; repeatable"),
    other("decode", Form::Switch, "Undo Content-Encoding (gzip, deflate, zstd) before storing"),
    other("pass_header", Form::List("NAME"), "A further header to pass on to Kafka, never a credential; repeatable"),
    value("tls_cert", "FILE", "The gateway's certificate chain, in PEM"),
    value("tls_key", "FILE", "Its private key, in PEM"),
    value("tls_ticket_keys", "FILE", "Keys of TLS session tickets, one a line, so that a session resumes after a restart and on each gateway that has them"),
    value("tls_client_ca", "FILE", "Authorities of client certificates"),
    value("tls_crl", "FILE", "Their revocation lists"),
    other("tls_crl_required", Form::Switch, "Refuse a client certificate whose issuer has no list in --tls-crl"),
    other("tls_identity", Form::List("FIELD[=PATTERN]"), "Where a certificate has the vehicle: cn, dns, uri or serial-number, as in uri=urn:vin:{vehicle}; repeatable").or("cn, dns"),
    value("jwks", "FILE|URL", "Public keys for bearer JWTs, in a file or at their issuer"),
    other("jwt_claim", Form::List("NAME[=PATTERN]"), "Where a JWT has the vehicle, as in sub=car-{vehicle}; repeatable").or("sub"),
    value("jwt_issuer", "TEXT", "The `iss` that a JWT must have"),
    value("jwt_audience", "TEXT", "The `aud` that a JWT must have"),
    value("tokens", "FILE", "Bearer tokens, one a line, for relays that post for any vehicle"),
    value("admin_tokens", "FILE", "Bearer tokens, one a line, for the admin routes that change something, show a payload or name a vehicle"),
    other("allow_anonymous", Form::Switch, "Listen beyond loopback though vehicles show no credential"),
    value("copiers", "N", "The most blobs copied into the log at once; about 4 for each module of persistent memory [default: no limit]").fixed(),
    value("numa_node", "NODE", "Run on this NUMA node's CPUs; auto is the node of the log's device").or("none").fixed(),
    value("log_format", "FORMAT", "The form of the messages on standard error: text or json").or("text").fixed(),
    value("log_level", "LEVEL", "The least severe messages that are shown: error, warn, info or debug").or("info"),
    value("access_log", "FILE", "Where a line of JSON goes for each blob that is accepted, refused, delivered or parked; - is standard output"),
    value("shutdown_grace", "TIME", "How long uploads under way may take after SIGTERM").or("4s"),
];

/// The setting that a misspelt key most likely means.
pub(super) fn nearest(key: &str) -> &'static Setting {
    let likeness = |setting: &Setting| strsim::jaro_winkler(setting.key, &key.to_lowercase());
    let settings = SETTINGS.iter().filter(|setting| setting.key != "config");
    settings.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&SETTINGS[0])
}

impl Setting {
    pub(super) fn flag(&self) -> String {
        match self.form {
            Form::Pairs(flag, _) => flag.to_owned(),
            _ => format!("--{}", self.key.replace('_', "-")),
        }
    }

    pub(super) fn variable(&self) -> String {
        format!("PMGATE_{}", self.key.to_uppercase())
    }

    /// Its help without the default, for a hint: a name such as `log` misleads by itself.
    pub(super) fn meaning(&self) -> &'static str {
        self.help.split_once(" [").map_or(self.help, |(meaning, _)| meaning)
    }

    /// Values stay text here, so that one parser serves flags, variables and the file.
    pub(super) fn argument(&self) -> Arg {
        let default = self.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
        let argument = Arg::new(self.key).help(format!("{}{default}", self.help));
        let flag = self.flag();
        let argument = match flag.strip_prefix("--") {
            Some(long) => argument.long(long.to_owned()),
            None => argument.short(flag.chars().last()),
        };
        match self.form {
            Form::Value(name) => argument.value_name(name).overrides_with(self.key),
            Form::List(name) | Form::Pairs(_, name) => {
                argument.value_name(name).action(ArgAction::Append)
            }
            Form::Switch => argument
                .value_name("BOOL")
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true"),
        }
    }
}
