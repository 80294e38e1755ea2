//! The keys of `--jwks URL`: the set in force, the copy on disk, and when to fetch them again.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use url::Url;

use super::error::{FetchError, InvalidFile, KeysError};
use super::jwks::KeySet;
use crate::issuer;
use crate::util::files::write_whole;
use crate::util::lock;

const REFRESH: Duration = Duration::from_secs(300);
/// Anyone can make up a key's id, so such ids cause a fetch no more often than this.
const DEMAND_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub(super) struct RemoteKeys {
    pub url: Url,
    path: PathBuf,
    pub set: ArcSwapOption<KeySet>,
    /// Counts the changes of the set, so that verdicts on an earlier one end.
    generation: AtomicU64,
    demand: watch::Sender<Demand>,
    state: Mutex<State>,
}

#[derive(Default)]
struct Demand {
    last: Option<Instant>,
    /// Whether a request waits for a fetch.
    is_open: bool,
}

#[derive(Default)]
struct State {
    /// What the issuer sent for the set in force.
    text: String,
    is_on_disk: bool,
    /// Whether the latest fetch failed.
    is_away: bool,
    failures: u32,
    trouble: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    url: String,
    answer: String,
}

fn interval(usual: Duration) -> Duration {
    fail::fail_point!("jwks-interval", |millis| {
        millis.and_then(|it| it.parse().ok()).map_or(usual, Duration::from_millis)
    });
    usual
}

impl RemoteKeys {
    /// Starts with the set that is kept at `path`, if that came from `url`. It asks no issuer.
    pub(super) fn open(url: &Url, path: &Path, warnings: &mut Vec<String>) -> Self {
        let keys = Self {
            url: url.clone(),
            path: path.to_owned(),
            set: Default::default(),
            generation: Default::default(),
            demand: Default::default(),
            state: Default::default(),
        };
        if let Err(problem) = keys.restore() {
            warnings.push(format!(
                "the keys that are kept in {} are not used: {problem}",
                path.display()
            ));
        }
        keys
    }

    fn restore(&self) -> Result<(), InvalidFile> {
        let bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            read => read.map_err(InvalidFile::new)?,
        };
        let kept: Kept =
            serde_json::from_slice(&bytes).map_err(|_| InvalidFile::new("the file is damaged"))?;
        if kept.url == self.url.as_str() {
            self.install(kept.answer)?;
            lock(&self.state).is_on_disk = true;
        }
        Ok(())
    }

    /// Returns the warnings about the set.
    fn install(&self, text: String) -> Result<Vec<String>, InvalidFile> {
        let (set, warnings) = KeySet::parse(&text)?;
        self.set.store(Some(Arc::new(set)));
        self.generation.fetch_add(1, Ordering::Release);
        let mut state = lock(&self.state);
        state.text = text;
        state.is_on_disk = false;
        Ok(warnings)
    }

    /// To be read before the set.
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub(super) fn trouble(&self) -> Option<String> {
        lock(&self.state).trouble.clone()
    }

    /// Puts the issuer's set in force, and returns the warnings about it if it is new.
    pub(super) async fn fetch(&self) -> Result<Vec<String>, KeysError> {
        let name = issuer::shown(&self.url);
        let fetched = async {
            let request = issuer::client(&self.url, None)?.get(self.url.clone());
            let (status, body) = issuer::send(request).await?;
            if !status.is_success() {
                return Err(FetchError::Status(status));
            }
            let text = String::from_utf8(body).map_err(|_| FetchError::NotUtf8)?;
            let is_known = !text.is_empty() && lock(&self.state).text == text;
            if is_known { Ok(Vec::new()) } else { Ok(self.install(text)?) }
        };
        match fetched.await {
            Ok(warnings) => Ok(warnings.iter().map(|it| format!("--jwks {name}: {it}")).collect()),
            Err(cause) => Err(KeysError::Fetch { issuer: name.to_owned(), cause }),
        }
    }

    /// One round of a running gateway: it fetches, keeps the set on disk, and logs what is new.
    pub(super) async fn refresh(&self) {
        let answers_demand = self.demand.borrow().is_open;
        let fetched = self.fetch().await;
        lock(&self.state).is_away = fetched.is_err();
        if answers_demand {
            self.demand.send_modify(|demand| demand.is_open = false);
        }
        fetched.iter().flatten().for_each(|warning| tracing::warn!("{warning}"));
        let kept = self.keep().await;
        let trouble = fetched.err().or(kept.err()).map(|error| error.to_string());
        let mut state = lock(&self.state);
        state.failures = if trouble.is_some() { state.failures.saturating_add(1) } else { 0 };
        let before = std::mem::replace(&mut state.trouble, trouble.clone());
        drop(state);
        match trouble {
            _ if trouble == before => {}
            Some(trouble) => tracing::warn!("{trouble}"),
            None => {
                tracing::info!("fetched the keys for JWTs from {} again", issuer::shown(&self.url))
            }
        }
    }

    async fn keep(&self) -> Result<(), KeysError> {
        let answer = match &*lock(&self.state) {
            State { text, is_on_disk: false, .. } if !text.is_empty() => text.clone(),
            _ => return Ok(()),
        };
        let kept = serde_json::json!(Kept { url: self.url.to_string(), answer }).to_string();
        let path = self.path.clone();
        let written = tokio::task::spawn_blocking(move || write_whole(&path, &[kept.as_bytes()]));
        written
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|cause| KeysError::Keep { path: self.path.clone(), cause })?;
        lock(&self.state).is_on_disk = true;
        Ok(())
    }

    /// Ends when it is time for the next round.
    pub(super) async fn until_due(&self) {
        let pause = match lock(&self.state).failures {
            0 => interval(REFRESH),
            failures => issuer::pause_after(failures).min(interval(REFRESH)),
        };
        let _ = timeout(pause, self.demand.subscribe().wait_for(|demand| demand.is_open)).await;
    }

    /// Whether `token` names a key that a fetch might bring.
    pub(super) fn lacks_key_of(&self, token: &str) -> bool {
        jsonwebtoken::decode_header(token).is_ok_and(|header| match &*self.set.load() {
            Some(set) => header.kid.is_some_and(|id| !set.mentions(&id)),
            None => true,
        })
    }

    /// Whether only the issuer, which is away, could tell if `token` is valid.
    pub(super) fn cannot_judge(&self, token: &str) -> bool {
        self.lacks_key_of(token) && lock(&self.state).is_away
    }

    /// Asks for a fetch, unless one was asked for a moment ago, and waits for it a short while.
    pub(super) async fn demand(&self) {
        self.demand.send_if_modified(|demand| {
            let is_granted = demand.last.is_none_or(|it| it.elapsed() >= interval(DEMAND_INTERVAL));
            if is_granted {
                *demand = Demand { last: Some(Instant::now()), is_open: true };
            }
            is_granted
        });
        let _ = timeout(LONGEST_WAIT, self.demand.subscribe().wait_for(|it| !it.is_open)).await;
    }
}
