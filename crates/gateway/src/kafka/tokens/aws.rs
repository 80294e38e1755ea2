//! MSK's IAM token: a presigned URL for the action `kafka-cluster:Connect`, in Base64url.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::*;
use tokio::time::timeout;
use url::Url;

use super::error::FetchError;
use super::token::{Token, sasl_text};
use crate::issuer;

/// The longest that MSK allows.
const LIFE: Duration = Duration::from_secs(900);

#[derive(Clone, PartialEq)]
pub(crate) struct Aws {
    /// The cluster's, if its brokers' names tell it.
    region: Option<String>,
    profile: Option<String>,
    role: Option<Role>,
}

#[derive(Clone, PartialEq)]
struct Role {
    arn: String,
    session_name: String,
    external_id: Option<String>,
    region: Option<String>,
}

pub(super) struct Session {
    region: Region,
    credentials: Credentials,
}

impl Aws {
    pub(super) fn of(properties: &BTreeMap<String, String>, brokers: &str) -> Self {
        let option =
            |name| properties.get(&format!("sasl.aws.{name}")).map(|it| it.trim().to_owned());
        Self {
            region: brokers.split(',').find_map(region_in),
            profile: option("profile"),
            role: option("role.arn").map(|arn| Role {
                arn,
                session_name: option("role.session.name").unwrap_or_else(|| "pmgate".to_owned()),
                external_id: option("role.external.id"),
                region: option("sts.region"),
            }),
        }
    }

    /// `session` is kept while it outlasts a token. MSK counts each session as another principal, and
    /// closes a connection whose principal changes.
    pub(super) async fn fetch(&self, session: &mut Option<Session>) -> Result<Token, FetchError> {
        let lasts = |it: &Session| {
            it.credentials.expiry().is_some_and(|end| end > SystemTime::now() + LIFE)
        };
        let found = match session.take().filter(lasts) {
            Some(kept) => kept,
            None => timeout(issuer::TIMEOUT, self.sign_in())
                .await
                .map_err(|_| FetchError::CredentialsTimeout)??,
        };
        let Session { region, credentials } = session.insert(found);
        let now = SystemTime::now();
        let expiry = credentials.expiry().map_or(now + LIFE, |end| end.min(now + LIFE));
        let url =
            presign(region.as_ref(), credentials.clone(), now).map_err(FetchError::Signing)?;
        let value = sasl_text(&BASE64_URL_SAFE_NO_PAD.encode(url.as_str()));
        Ok(Token { value: value.expect("Base64 is ASCII"), expiry, extensions: Vec::new() })
    }

    /// The chain is made anew each time, so that it sees files that have changed.
    async fn sign_in(&self) -> Result<Session, FetchError> {
        let mut loader = aws_config::defaults(BehaviorVersion::latest());
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        let mut config = loader.load().await;
        let region = config.region().cloned();
        let region = region.ok_or(FetchError::NoRegion)?;
        if let Some(profile) = &self.profile {
            // In the usual chain the variables would win over it.
            let provider = ProfileFileCredentialsProvider::builder()
                .configure(&ProviderConfig::default().with_region(Some(region.clone())))
                .profile_name(profile);
            let provider = SharedCredentialsProvider::new(provider.build());
            config = config.into_builder().credentials_provider(provider).build();
        }
        let provider = match &self.role {
            None => config.credentials_provider().ok_or(FetchError::NoCredentialsProvider)?,
            Some(Role { arn, session_name, external_id, region: sts_region }) => {
                let mut role = AssumeRoleProvider::builder(arn)
                    .configure(&config)
                    .session_name(session_name)
                    .region(sts_region.clone().map_or(region.clone(), Region::new));
                if let Some(id) = external_id {
                    role = role.external_id(id);
                }
                SharedCredentialsProvider::new(role.build().await)
            }
        };
        let credentials = provider.provide_credentials().await.map_err(FetchError::Credentials)?;
        Ok(Session { region, credentials })
    }
}

/// MSK's brokers are named `….kafka.REGION.amazonaws.com`, or `kafka-serverless` in place of `kafka`.
fn region_in(broker: &str) -> Option<String> {
    let broker = broker.to_lowercase();
    let mut labels = broker.rsplit_once(".amazonaws.com")?.0.rsplit('.');
    let region = labels.next()?;
    labels.next()?.starts_with("kafka").then(|| region.to_owned())
}

fn presign(
    region: &str,
    credentials: Credentials,
    now: SystemTime,
) -> Result<Url, Box<dyn Error + Send + Sync>> {
    let mut url = Url::parse(&format!(
        "https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"
    ))?;
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(LIFE);
    let identity = credentials.into();
    let params = SigningParams::builder().identity(&identity).region(region).name("kafka-cluster");
    let params = params.time(now).settings(settings).build()?.into();
    let request =
        SignableRequest::new("GET", url.as_str(), [].into_iter(), SignableBody::Bytes(&[]))?;
    let (signature, _) = aws_sigv4::http_request::sign(request, &params)?.into_parts();
    url.query_pairs_mut()
        .extend_pairs(signature.params())
        // MSK takes this one outside the signature.
        .append_pair("User-Agent", concat!("pmgate/", env!("CARGO_PKG_VERSION")));
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_comes_from_the_names_of_msk_alone() {
        for (broker, region) in [
            ("b-1.fleet.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
            ("SASL_SSL://boot-x.c1.kafka-serverless.us-east-2.amazonaws.com", Some("us-east-2")),
            ("b-1.fleet.abc123.c2.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("kafka-1234.elb.eu-west-1.amazonaws.com:9098", None),
            ("kafka.example.com:9098", None),
        ] {
            assert_eq!(region_in(broker).as_deref(), region, "{broker}");
        }
    }
}
