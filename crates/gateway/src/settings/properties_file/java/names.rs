//! What Kafka's Java client and its plug-ins call things. A name that ends in a dot is a prefix.

pub(super) const MODULES: [&str; 4] =
    ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule", "IAMLoginModule"];
pub(super) const HANDLER_KEYS: [&str; 3] = [
    "sasl.login.callback.handler.class",
    "sasl.client.callback.handler.class",
    "sasl.oauthbearer.jwt.retriever.class",
];
pub(super) const OIDC_HANDLERS: [&str; 3] = [
    "OAuthBearerLoginCallbackHandler",
    "JaasClientOauthLoginCallbackHandler",
    "ClientCredentialsJwtRetriever",
];
pub(super) const IAM_HANDLERS: [&str; 2] =
    ["IAMClientCallbackHandler", "IAMOAuthBearerLoginCallbackHandler"];
/// The properties whose values may have a `=` on a continued line.
pub(super) const LONG: [&str; 4] = [
    "sasl.jaas.config",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.truststore.certificates",
];
/// What the options that are SASL extensions start with, in Kafka and in Strimzi.
pub(super) const EXTENSIONS: [&str; 2] = ["extension_", "oauth.sasl.extension."];

/// Each of our properties, with the options of login modules that mean it.
const OPTIONS: &[(&str, &[&str])] = &[
    ("sasl.username", &["username"]),
    ("sasl.password", &["password"]),
    ("sasl.oauthbearer.audience", &["oauth.audience"]),
    ("sasl.oauthbearer.client.id", &["clientId", "oauth.client.id"]),
    ("sasl.oauthbearer.client.secret", &["clientSecret", "oauth.client.secret"]),
    ("sasl.oauthbearer.scope", &["scope", "oauth.scope"]),
    ("sasl.oauthbearer.token.endpoint.url", &["oauth.token.endpoint.uri"]),
    ("sasl.aws.profile", &["awsProfileName"]),
    ("sasl.aws.role.arn", &["awsRoleArn"]),
    ("sasl.aws.role.external.id", &["awsRoleExternalId"]),
    ("sasl.aws.role.session.name", &["awsRoleSessionName"]),
    ("sasl.aws.sts.region", &["awsStsRegion"]),
];

#[rustfmt::skip]
const IGNORED_OPTIONS: &[&str] = &[
    "awsDebugCreds", "awsMaxBackOffTimeMs", "awsMaxRetries", "oauth.access.token.is.jwt",
    "oauth.connect.timeout.seconds", "oauth.enable.metrics", "oauth.http.", "oauth.include.accept.header",
    "oauth.max.token.expiry.seconds", "oauth.read.timeout.seconds",
    "oauth.ssl.endpoint.identification.algorithm", "oauth.username.claim", "serviceName", "ssl.protocol",
];

/// librdkafka has none of these. They are translated, or else refused.
#[rustfmt::skip]
const JAVA_ONLY: &[&str] = &[
    "config.providers", "config.providers.", "interceptor.classes", "partitioner.class",
    "sasl.client.callback.handler.class", "sasl.jaas.config", "sasl.login.callback.handler.class",
    "sasl.login.class", "sasl.oauthbearer.header.urlencode", "sasl.oauthbearer.jwt.", "security.providers",
    "ssl.engine.factory.class", "ssl.keystore.certificate.chain", "ssl.keystore.key", "ssl.keystore.type",
    "ssl.truststore.",
];

/// Nor has it these, and the gateway loses nothing without them.
#[rustfmt::skip]
const JAVA_ONLY_IGNORED: &[&str] = &[
    "auto.include.jmx.reporter", "auto.register.schemas", "basic.auth.", "bearer.auth.", "buffer.memory",
    "compression.gzip.", "compression.lz4.", "compression.zstd.", "default.api.timeout.ms",
    "exclude.internal.topics", "internal.leave.group.on.close", "key.deserializer", "key.serializer",
    "max.block.ms", "max.request.size", "metadata.max.idle.ms", "metric.reporters", "metrics.",
    "partitioner.adaptive.", "partitioner.availability.", "partitioner.ignore.keys", "receive.buffer.bytes",
    "sasl.login.connect.", "sasl.login.read.", "sasl.login.refresh.", "sasl.login.retry.",
    "sasl.oauthbearer.clock.", "sasl.oauthbearer.expected.", "sasl.oauthbearer.jwks.",
    "sasl.oauthbearer.scope.claim.name", "schema.registry.", "send.buffer.bytes",
    "socket.connection.setup.timeout.max.ms", "specific.avro.reader", "ssl.enabled.protocols",
    "ssl.keymanager.algorithm", "ssl.protocol", "ssl.provider", "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm", "use.latest.version", "value.deserializer", "value.serializer",
];

/// librdkafka has these, for a consumer group or with values of another form.
#[rustfmt::skip]
const SHARED_IGNORED: &[&str] = &[
    "auto.commit.interval.ms", "auto.offset.reset", "enable.auto.commit", "fetch.", "group.",
    "heartbeat.interval.ms", "isolation.level", "max.partition.fetch.bytes", "max.poll.",
    "partition.assignment.strategy", "session.timeout.ms", "ssl.cipher.suites",
];

fn is_among(names: &[&str], name: &str) -> bool {
    names.iter().any(|it| if it.ends_with('.') { name.starts_with(it) } else { name == *it })
}

pub(super) fn of_option(option: &str) -> Option<&'static str> {
    OPTIONS.iter().find(|(_, options)| options.contains(&option)).map(|(ours, _)| *ours)
}

pub(super) fn is_ignored_option(option: &str) -> bool {
    is_among(IGNORED_OPTIONS, option)
}

pub(super) fn is_java_only(name: &str) -> bool {
    is_among(JAVA_ONLY, name) || is_among(JAVA_ONLY_IGNORED, name)
}

pub(super) fn is_ignored(name: &str) -> bool {
    is_among(JAVA_ONLY_IGNORED, name) || is_among(SHARED_IGNORED, name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::check_property;

    #[test]
    fn no_file_that_librdkafka_takes_is_read_as_javas() {
        for name in JAVA_ONLY.iter().chain(JAVA_ONLY_IGNORED) {
            let problem = check_property(name, "1").unwrap_err().to_string();
            assert!(
                problem.starts_with("No such") || problem.contains("Java"),
                "{name}: {problem}"
            );
        }
    }
}
