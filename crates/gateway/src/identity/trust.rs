//! What the files of credentials held when each was last found valid.

use std::path::Path;
use std::sync::Arc;

use super::certificates::Authorities;
use super::chain::Verifier;
use super::error::{CredentialsError, InvalidFile};
use super::jwks::KeySet;
use super::jwt::{Holder, Keys};
use super::lists;
use super::pem::Kind;
use super::remote_keys::RemoteKeys;
use super::revocation::Revocations;
use super::source::Source;
use super::tls::{self, Identity, Resumption, TicketKeys, Tls};
use super::tokens::{Digest, Tokens};
use super::verdict::{Grant, Judgement};
use crate::settings::{Credentials, Jwt, KeyPair, KeySource};

#[derive(Default)]
pub(super) struct Trust {
    pub generation: u64,
    /// Whether a client needs a credential.
    pub is_required: bool,
    pub identity: Option<Arc<Identity>>,
    ticket_keys: Option<Arc<TicketKeys>>,
    pub tls: Option<Tls>,
    pub verifier: Option<Arc<Verifier>>,
    pub keys: Option<Arc<Keys>>,
    tokens: Option<Arc<Tokens>>,
    pub admin_tokens: Option<Arc<Tokens>>,
    /// Which files the latest reading refused, and why.
    problems: Vec<String>,
    /// What it found in the others that is not used, or not as it stands.
    pub warnings: Vec<String>,
}

/// One pass over the files.
struct Reading<'a> {
    files: &'a Credentials,
    now: u64,
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Trust {
    /// Reads every file again. One that is bad leaves its old content in force, and no other's.
    /// The keys of `remote` go on serving if the URL is still theirs.
    pub(super) fn renewed(
        &self,
        files: &Credentials,
        remote: Option<&Arc<RemoteKeys>>,
        resumption: &Resumption,
        now: u64,
    ) -> Self {
        let mut reading = Reading { files, now, problems: Vec::new(), warnings: Vec::new() };
        let identity = files.tls.as_ref().and_then(|pair| reading.identity(pair));
        let identity = identity.map(Arc::new).or_else(|| self.identity.clone());
        let verifier = reading.verifier(self.verifier.as_deref()).map(Arc::new);
        let ticket_keys = files.ticket_keys.as_deref().and_then(|path| {
            let read = reading.file("--tls-ticket-keys", path, TicketKeys::read);
            read.map_or_else(|| self.ticket_keys.clone(), |keys| keys.map(Arc::new))
        });
        let keys = files.jwt.as_ref().and_then(|jwt| reading.keys(jwt, remote)).map(Arc::new);
        let mut read_tokens = |flag, path: Option<&Path>| {
            reading.file(flag, path?, |source| Tokens::read(source).map(Arc::new))
        };
        let tokens = read_tokens("--tokens", files.tokens.as_deref());
        let admin_tokens = read_tokens("--admin-tokens", files.admin_tokens.as_deref());
        let generation = self.generation + 1;
        let tls = |it| Tls::new(it, verifier.as_ref(), generation, ticket_keys.clone(), resumption);
        Self {
            generation,
            is_required: files.are_required(),
            tls: identity.as_deref().map(tls),
            identity,
            ticket_keys,
            verifier,
            keys: keys.or_else(|| self.keys.clone()),
            tokens: tokens.or_else(|| self.tokens.clone()),
            admin_tokens: admin_tokens.or_else(|| self.admin_tokens.clone()),
            problems: reading.problems,
            warnings: reading.warnings,
        }
    }

    pub(super) fn remote_keys(&self) -> Option<&Arc<RemoteKeys>> {
        self.keys.as_ref()?.remote()
    }

    /// Whether no vehicle can be let in until the issuer has given keys.
    pub(super) fn awaits_keys(&self) -> bool {
        let has_others = self.verifier.is_some() || self.tokens.is_some();
        !has_others && self.remote_keys().is_some_and(|it| it.set.load().is_none())
    }

    pub(super) fn takes_tokens(&self) -> bool {
        self.keys.is_some() || self.tokens.is_some()
    }

    pub(super) fn judge_token(&self, token: &str, digest: &Digest) -> Judgement {
        match (&self.tokens, &self.keys) {
            (Some(tokens), _) if tokens.contain(digest) => Ok((Grant::Relay, u64::MAX)),
            (_, Some(keys)) => keys.judge(token),
            _ => Err("the bearer token is not known".to_owned().into()),
        }
    }

    /// Fails if a file was refused at the latest reading.
    pub(super) fn check_files(&self) -> Result<(), CredentialsError> {
        if self.problems.is_empty() {
            Ok(())
        } else {
            Err(CredentialsError::Files(self.problems.clone()))
        }
    }

    pub(super) fn wanted(&self) -> &'static str {
        match (self.verifier.is_some(), self.takes_tokens()) {
            (true, true) => "this gateway needs a client certificate or a bearer token",
            (true, false) => "this gateway needs a client certificate",
            (false, _) => "this gateway needs a bearer token",
        }
    }
}

impl Reading<'_> {
    /// `None` if the file is refused. All that is said of it starts with its flag and its path.
    fn file<T>(
        &mut self,
        flag: &str,
        path: &Path,
        read: impl FnOnce(&mut Source<'_>) -> Result<T, InvalidFile>,
    ) -> Option<T> {
        let in_file = |text| format!("{flag} {}: {text}", path.display());
        let mut source = Source::new(path, self.kinds_taken_from(path), self.files.crl.is_some());
        let outcome = read(&mut source);
        self.warnings.extend(source.into_warnings().into_iter().map(in_file));
        outcome.map_err(|problem| self.problems.push(in_file(problem.to_string()))).ok()
    }

    /// One PEM file may serve several settings, as a chain with its key often does.
    fn kinds_taken_from(&self, path: &Path) -> Vec<Kind> {
        let pair = self.files.tls.as_ref();
        let uses = [
            (Kind::Certificate, pair.map(|it| it.cert.as_path())),
            (Kind::Key, pair.map(|it| it.key.as_path())),
            (Kind::Certificate, self.files.client_ca.as_deref()),
            (Kind::List, self.files.crl.as_deref()),
        ];
        let file = path.canonicalize().ok();
        let is_this_file = |used: &Path| used.canonicalize().ok() == file;
        uses.into_iter().filter_map(|(kind, used)| is_this_file(used?).then_some(kind)).collect()
    }

    fn identity(&mut self, pair: &KeyPair) -> Option<Identity> {
        let now = self.now;
        let chain = self.file("--tls-cert", &pair.cert, |source| tls::read_chain(source, now))?;
        self.file("--tls-key", &pair.key, |source| Identity::read(source, chain))
    }

    fn keys(&mut self, jwt: &Jwt, before: Option<&Arc<RemoteKeys>>) -> Option<Keys> {
        let holder = match &jwt.keys {
            KeySource::File(path) => Holder::File(self.file("--jwks", path, KeySet::read)?),
            KeySource::Url { url, kept_at } => {
                let open = || RemoteKeys::open(url, kept_at, &mut self.warnings).into();
                Holder::Issuer(before.filter(|it| it.url == *url).cloned().unwrap_or_else(open))
            }
        };
        Some(Keys::new(holder, jwt))
    }

    fn verifier(&mut self, before: Option<&Verifier>) -> Option<Verifier> {
        let Self { files, now, .. } = *self;
        let authorities = self
            .file("--tls-client-ca", files.client_ca.as_deref()?, |it| Authorities::read(it, now))
            .map(Arc::new)
            .or_else(|| Some(Arc::clone(&before?.authorities)))?;
        let lists = files.crl.as_deref().and_then(|path| {
            self.file("--tls-crl", path, |source| lists::read(source, &authorities))
                .or_else(|| Some(before?.revocations.as_ref()?.lists.clone()))
        });
        if files.crl_required && lists.iter().flatten().all(|it| it.signer().is_none()) {
            let warning = "--tls-crl has no list from an authority in --tls-client-ca, so \
                --tls-crl-required lets in only vehicles of an intermediate that has one";
            self.warnings.push(warning.to_owned());
        }
        let revocations = lists.map(|lists| Revocations::new(lists, &authorities));
        Some(Verifier {
            authorities,
            revocations,
            requires_list: files.crl_required,
            naming: files.naming.clone(),
            verified: Default::default(),
        })
    }
}
