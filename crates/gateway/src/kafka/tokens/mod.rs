//! Tokens for SASL's OAUTHBEARER: one thread renews one token, and hands it to every client.
//!
//! librdkafka's own callback would have each client fetch its own token, and only while that client
//! is polled. A gateway has dozens of clients, and some of them spend their lives in calls that wait.

mod aws;
mod clients;
mod error;
mod oidc;
mod source;
mod token;

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::issuer;
use crate::util::lock;
use clients::Clients;
pub(super) use clients::KafkaClient;
pub use clients::Supplied;
use error::FetchError;
pub use error::TokenError;
pub(crate) use source::{TokenSource, is_for_tokens};
use token::Token;

/// An issuer that keeps giving a token near its end is asked no more often than this.
const SOONEST_RENEWAL: Duration = Duration::from_millis(500);
/// Nor does a broker that refuses every token have it asked more often than this.
const SOONEST_REPLACEMENT: Duration = Duration::from_secs(10);

/// The supply of tokens for a cluster. For one that takes none, all of this does nothing.
#[derive(Clone, Default)]
pub struct Tokens(Option<(Arc<Supply>, Arc<DropGuard>)>);

struct Supply {
    source: TokenSource,
    state: Mutex<State>,
    attempted: Condvar,
    refused: Notify,
    stop: CancellationToken,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// Why the latest attempt failed.
    trouble: Option<TokenError>,
    clients: Clients,
}

impl Tokens {
    /// Renews until the last clone and the last client are dropped.
    pub(super) fn start(source: Option<&TokenSource>) -> Self {
        let Some(source) = source.cloned() else { return Self(None) };
        let supply = Arc::new(Supply {
            source,
            state: Mutex::default(),
            attempted: Condvar::new(),
            refused: Notify::new(),
            stop: CancellationToken::new(),
        });
        let stop = supply.stop.clone();
        let guard = stop.clone().drop_guard();
        let on_thread = Arc::clone(&supply);
        let spawned = thread::Builder::new().name("tokens".into()).spawn(move || {
            while let Err(cause) = issuer::block_on(stop.run_until_cancelled(on_thread.renew())) {
                on_thread.fail(FetchError::Thread(cause));
                thread::sleep(issuer::TIMEOUT);
            }
        });
        if let Err(error) = spawned {
            supply.fail(FetchError::Thread(error));
        }
        Self(Some((supply, guard.into())))
    }

    fn supply(&self) -> Option<&Supply> {
        self.0.as_ref().map(|(supply, _)| &**supply)
    }

    pub(crate) fn source(&self) -> Option<&TokenSource> {
        self.supply().map(|it| &it.source)
    }

    /// Gives `client` the present token and each later one. It connects once it has one.
    pub(crate) fn attach<T: KafkaClient>(&self, client: T) -> Supplied<T> {
        Supplied::new(client, self.clone())
    }

    /// Waits for the outcome of the first attempt.
    ///
    /// # Errors
    ///
    /// Says why there is no token.
    pub fn wait(&self) -> Result<(), TokenError> {
        let Some(Supply { state, attempted, .. }) = self.supply() else { return Ok(()) };
        let state =
            attempted.wait_while(lock(state), |it| it.token.is_none() && it.trouble.is_none());
        state.unwrap_or_else(PoisonError::into_inner).trouble.clone().map_or(Ok(()), Err)
    }

    /// Why the latest attempt to get a token failed, if it did.
    pub(crate) fn trouble(&self) -> Option<String> {
        lock(&self.supply()?.state).trouble.as_ref().map(ToString::to_string)
    }

    /// The same, once the last token has expired too.
    pub(crate) fn shortage(&self) -> Option<String> {
        let state = lock(&self.supply()?.state);
        let has_token = state.token.as_ref().is_some_and(|it| it.expiry > SystemTime::now());
        state.trouble.as_ref().filter(|_| !has_token).map(ToString::to_string)
    }

    /// Renews no more, since the credentials have been replaced. The clients keep their last token.
    pub(crate) fn stop(&self) {
        if let Some(supply) = self.supply() {
            supply.stop.cancel();
        }
    }

    /// A broker has refused the token, which may have been revoked.
    pub fn note_refusal(&self) {
        if let Some(supply) = self.supply() {
            supply.refused.notify_waiters();
        }
    }
}

impl Supply {
    async fn renew(&self) {
        let mut failures = 0;
        let mut refusals = 0;
        let mut session = None;
        loop {
            let outcome =
                self.source.fetch(&mut session).await.and_then(|token| self.publish(token));
            match outcome {
                Ok(life) => {
                    failures = 0;
                    refusals = if self.wait_for_renewal(life).await { refusals + 1 } else { 0 };
                    // One refusal may be for a change of the principal, and a new session is another.
                    session = session.filter(|_| refusals < 2);
                }
                Err(cause) => {
                    failures += 1;
                    self.fail(cause);
                    sleep(issuer::pause_after(failures)).await;
                }
            }
        }
    }

    /// Returns whether a broker has refused the token. The time varies, so that gateways that started
    /// together do not ask together.
    async fn wait_for_renewal(&self, life: Duration) -> bool {
        let now = Instant::now();
        let due = now + life.mul_f64(0.4 + fastrand::f64() / 10.0).max(SOONEST_RENEWAL);
        let is_refused = timeout_at(due, self.refused.notified()).await.is_ok();
        sleep_until(due.min(now + SOONEST_REPLACEMENT)).await;
        is_refused
    }

    /// Returns how long the token lives.
    fn publish(&self, token: Token) -> Result<Duration, FetchError> {
        let life = token.expiry.duration_since(SystemTime::now());
        let life = life.map_err(|_| FetchError::Expired)?;
        let mut state = lock(&self.state);
        state.clients.give(&token);
        state.token = Some(token);
        let has_recovered = state.trouble.take().is_some();
        drop(state);
        self.attempted.notify_all();
        if has_recovered {
            tracing::info!("got a token for Kafka from {} again", self.source);
        }
        Ok(life)
    }

    fn fail(&self, cause: FetchError) {
        let trouble = TokenError { issuer: self.source.to_string(), cause: cause.into() };
        let before = lock(&self.state).trouble.replace(trouble.clone());
        self.attempted.notify_all();
        if before.is_none_or(|before| before.to_string() != trouble.to_string()) {
            tracing::warn!("{trouble}");
        }
    }
}
