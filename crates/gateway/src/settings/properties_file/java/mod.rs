//! From the properties of Kafka's Java client to those of librdkafka.

mod names;

use std::collections::BTreeMap;

use java_properties::{LineContent, PropertiesIter};
use url::form_urlencoded::byte_serialize;

use super::stores::{self, Store};
use super::{PropertiesFile, Property, jaas, plain};
use crate::kafka::property_name;

const JAAS: &str = "sasl.jaas.config";
const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";

/// The properties as Java reads them, and the lines that it cannot read.
pub(super) fn parse(text: &str) -> (Vec<Property>, Vec<(usize, String)>) {
    let mut properties = Vec::new();
    let mut problems = Vec::new();
    // The crate drops a last line that ends with a backslash.
    let text = text.replace('\u{feff}', "") + "\n\n";
    let physical = BTreeMap::from_iter(plain::lines(&text));
    for parsed in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match parsed.map(|it| (it.line_number(), it.consume_content())) {
            // The value is not shown, since the line that it has swallowed may hold a secret.
            Ok((line, LineContent::KVPair(name, value)))
                if physical.get(&line).is_some_and(|it| is_continued(it))
                    && value.contains('=')
                    && !names::LONG.contains(&&name[..]) =>
            {
                let problem = "it ends with a backslash, which joins the next property to it";
                problems.push((line, problem.to_owned()));
            }
            Ok((line, LineContent::KVPair(name, value))) => {
                properties.push(Property { line, name, value: value.trim().to_owned() });
            }
            Ok((_, LineContent::Comment(_))) => {}
            Err(error) => {
                // The crate undoes escapes in comments too.
                let line = error.line_number().filter(|&at| physical.contains_key(&at));
                let problem = "a \\u is not followed by the four digits of a whole character; write the character itself";
                problems.extend(line.map(|line| (line, problem.to_owned())));
            }
        }
    }
    (properties, problems)
}

fn is_continued(line: &str) -> bool {
    (line.len() - line.trim_end_matches('\\').len()) % 2 == 1
}

/// Whether the file can only be Java's, so that one in librdkafka's form keeps its backslashes.
pub(super) fn is_meant(properties: &[Property], text: &str) -> bool {
    let plain = plain::read(text).properties;
    let is_plain =
        |name: &str, value: &str| plain.iter().any(|it| it.name == name && it.value == value);
    // A line that Java cannot read counts too.
    properties.iter().chain(&plain).any(|Property { name, value, .. }| match &name[..] {
        "bootstrap.servers" => !is_plain(name, value),
        HOST_CHECK => value.is_empty(),
        name => names::is_java_only(name),
    })
}

pub(super) fn translate(mut parsed: PropertiesFile) -> PropertiesFile {
    let mut rest = Options(std::mem::take(&mut parsed.properties));
    let mut translation = Translation(parsed);
    rest.0.retain(|property| translation.check_not_provided(property));
    translation.login(&mut rest);
    translation.authorities(&mut rest, "", "ssl.ca");
    translation.identity(&mut rest);
    let is_iam = translation.handlers(&mut rest);
    for property in rest.0 {
        translation.other(property, is_iam);
    }
    translation.0
}

/// The properties, or the options of a login module, that are yet to be translated.
struct Options(Vec<Property>);

impl Options {
    /// The last of that name, unless it is empty.
    fn take(&mut self, name: &str) -> Option<Property> {
        self.0.extract_if(.., |it| it.name == name).last().filter(|it| !it.value.is_empty())
    }
}

struct Translation(PropertiesFile);

impl Translation {
    fn set(&mut self, line: usize, name: &str, value: impl Into<String>) {
        self.0.properties.push(Property { line, name: name.to_owned(), value: value.into() });
    }

    fn refuse(&mut self, property: &Property, problem: &str) {
        self.0.problems.push((property.line, format!("{} {problem}", property.name)));
    }

    fn check_not_provided(&mut self, property: &Property) -> bool {
        let inner = property.value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
        let is_provided = inner.is_some_and(|it| it.contains(':'));
        if is_provided {
            self.refuse(
                property,
                "comes from a config provider, which is not supported; write the value itself",
            );
        }
        !is_provided
    }

    fn login(&mut self, rest: &mut Options) {
        let encodes = rest.take("sasl.oauthbearer.header.urlencode");
        let encodes = encodes.is_some_and(|it| it.value.eq_ignore_ascii_case("true"));
        let Some(config) = rest.take(JAAS) else { return };
        let jaas::Login { module, options, may_split_secret } = match jaas::parse(&config.value) {
            Ok(login) => login,
            Err(problem) => return self.refuse(&config, problem),
        };
        if !names::MODULES.contains(&module) {
            let known = names::MODULES.join(", ");
            let module = if module.ends_with("LoginModule") { module } else { "of another name" };
            return self.refuse(
                &config,
                &format!("has the login module {module}, which is none of {known}"),
            );
        }
        let line = config.line;
        let options = options.into_iter().map(|(name, value)| Property {
            line,
            name: name.to_owned(),
            value,
        });
        let mut options = Options(options.filter(|it| self.check_not_provided(it)).collect());
        for prefix in ["", "oauth."] {
            self.authorities(&mut options, prefix, "https.ca");
        }
        let mut extensions = Vec::new();
        for Property { name, value, .. } in options.0 {
            if let Some(key) = names::EXTENSIONS.iter().find_map(|it| name.strip_prefix(it)) {
                extensions.push(format!("{key}={value}"));
            } else if let Some(ours) = names::of_option(&name) {
                let is_encoded = encodes && ours.starts_with("sasl.oauthbearer.client.");
                let value =
                    if is_encoded { byte_serialize(value.as_bytes()).collect() } else { value };
                self.set(line, ours, value);
            } else if names::is_ignored_option(&name) {
                self.0.ignored.push(name);
            } else if may_split_secret {
                self.refuse(
                    &config,
                    "has an option that is not supported, or a secret that needs quotes",
                );
            } else {
                self.refuse(&config, &format!("has the option {name}, which is not supported"));
            }
        }
        if !extensions.is_empty() {
            self.set(line, "sasl.oauthbearer.extensions", extensions.join(","));
        }
    }

    /// Returns whether they sign in to MSK.
    fn handlers(&mut self, rest: &mut Options) -> bool {
        let mut is_iam = false;
        for handler in names::HANDLER_KEYS.map(|name| rest.take(name)).into_iter().flatten() {
            match handler.value.rsplit('.').next().unwrap_or_default() {
                class if names::IAM_HANDLERS.contains(&class) => is_iam = true,
                class if names::OIDC_HANDLERS.contains(&class) => {
                    self.set(handler.line, "sasl.oauthbearer.method", "oidc");
                }
                _ => self.refuse(&handler, "is a class that only Java can run; Kafka's and Strimzi's OAuth handlers and AWS's IAM handlers are supported"),
            }
        }
        is_iam
    }

    /// `base` is what the keys of the store have before `.location`.
    fn store(&mut self, options: &mut Options, base: &str) -> Option<(Property, Store)> {
        let [location, password, _] =
            ["location", "password", "type"].map(|it| options.take(&format!("{base}.{it}")));
        let location = location?;
        self.0.stores.push(location.value.clone().into());
        match stores::read(location.value.as_ref(), password.as_ref().map(|it| &it.value[..])) {
            Ok(store) => return Some((location, store)),
            Err(problem) => self.refuse(&location, &format!("{}: {problem}", location.value)),
        }
        None
    }

    fn inline_pem(&mut self, property: Option<Property>, ours: &str) {
        let Some(property) = property else { return };
        match stores::rewrap(&property.value) {
            Some(pem) => self.set(property.line, ours, pem),
            None => self.refuse(
                &property,
                "is not PEM; each of its lines needs a backslash, and the last one none",
            ),
        }
    }

    fn authorities(&mut self, options: &mut Options, prefix: &str, ours: &str) {
        let base = format!("{prefix}ssl.truststore");
        let [as_file, as_text] = ["location", "pem"].map(|it| format!("{ours}.{it}"));
        self.inline_pem(options.take(&format!("{base}.certificates")), &as_text);
        match self.store(options, &base) {
            Some((at, Store::Pem(_))) => self.set(at.line, &as_file, at.value),
            Some((at, Store::Pkcs12 { certificates, .. })) => {
                self.set(at.line, &as_text, certificates)
            }
            None => {}
        }
    }

    fn check_key(&mut self, at: &Property, pem: &[u8], password: Option<&Property>) {
        if let Err(problem) = stores::check_key(pem, password.map(|it| &it.value[..])) {
            self.refuse(at, &format!("cannot be used: {problem}"));
        }
    }

    fn identity(&mut self, rest: &mut Options) {
        let password = rest.take("ssl.key.password");
        let key = rest.take("ssl.keystore.key");
        if let Some((at, pem)) = key.as_ref().and_then(|it| Some((it, stores::rewrap(&it.value)?)))
        {
            self.check_key(at, pem.as_bytes(), password.as_ref());
        }
        self.inline_pem(key, "ssl.key.pem");
        self.inline_pem(rest.take("ssl.keystore.certificate.chain"), "ssl.certificate.pem");
        match self.store(rest, "ssl.keystore") {
            Some((at, Store::Pem(pem))) => {
                self.check_key(&at, &pem, password.as_ref());
                self.set(at.line, "ssl.certificate.location", &at.value);
                self.set(at.line, "ssl.key.location", at.value);
            }
            Some((at, Store::Pkcs12 { certificates, key: Some(key) })) => {
                self.set(at.line, "ssl.certificate.pem", certificates);
                return self.set(at.line, "ssl.key.pem", key);
            }
            Some((at, _)) => self.refuse(&at, &format!("{}: it has no private key", at.value)),
            None => {}
        }
        self.0.properties.extend(password);
    }

    fn other(&mut self, property: Property, is_iam: bool) {
        let Property { line, value, .. } = &property;
        match property_name(&property.name) {
            "sasl.mechanism" if is_iam => self.set(*line, "sasl.mechanism", "AWS_MSK_IAM"),
            HOST_CHECK if value.is_empty() => self.set(*line, HOST_CHECK, "none"),
            name @ ("ssl.enabled.protocols" | "ssl.cipher.suites") if !value.is_empty() => {
                let warning = format!(
                    "{name} is not applied; the gateway offers TLS 1.2 and 1.3 with OpenSSL's usual ciphers"
                );
                self.0.warnings.push((*line, warning));
            }
            name if names::is_ignored(name) || (names::is_java_only(name) && value.is_empty()) => {
                self.0.ignored.push(name.to_owned());
            }
            name if names::is_java_only(name) => {
                self.refuse(&property, "is for Java alone, and cannot be left out safely")
            }
            // To Java, any word alone on a line is a key.
            name if (value.is_empty() || !name.contains('.')) && !plain::is_known(name) => {
                let problem = "this is no property; does the line before it lack a backslash?";
                self.0.problems.push((*line, problem.to_owned()));
            }
            name => self.set(*line, name, value),
        }
    }
}
