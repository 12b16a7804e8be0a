//! The token cache of one identity.
//!
//! The SDK's own cache cannot drop a token, renews only five minutes ahead and repeats a refused
//! login for every caller, so it is bypassed in favour of this one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::{Error, Secret};

/// A token must outlast the request that carries it.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Short enough that a fix in Entra, which triggers no event here, is noticed soon.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The minimum time between dropping tokens after a 401. If a new token is rejected too, the token is
/// not the cause, and the identity's other subscriptions should not lose it over and over.
const DROP_INTERVAL: SignedDuration = SignedDuration::from_secs(30);

/// An access token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// The bearer token; always ASCII.
    pub secret: Secret,
    /// When it stops working.
    pub expires_at: Timestamp,
    /// After this time, asking for a token signs in again. It is halfway through the token's life,
    /// which leaves the other half to ride out an outage.
    pub renew_at: Timestamp,
}

impl Token {
    pub(super) fn new(secret: Secret, expires_at: Timestamp, now: Timestamp) -> Self {
        Self {
            secret,
            expires_at,
            renew_at: now + expires_at.duration_since(now) / 2,
        }
    }
}

#[derive(Default)]
pub(crate) struct Tokens(Mutex<HashMap<String, Arc<Slot>>>);

/// What is known about one scope.
#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    signing_in: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    failure: Option<Failure>,
    /// When a token was last dropped after a 401.
    dropped_at: Option<Timestamp>,
}

/// The last failed login. None is tried before `until`, and `pause` doubles with each failure in a row.
struct Failure {
    error: Error,
    pause: Duration,
    until: Timestamp,
}

impl Tokens {
    /// The cached outcome for `scope`, or else that of `sign_in`. Concurrent callers share one login.
    pub(crate) async fn get<F>(
        &self,
        scope: &str,
        sign_in: impl FnOnce() -> F,
    ) -> Result<Token, Error>
    where
        F: Future<Output = Result<Token, Error>>,
    {
        let slot = self.slot(scope);
        if let Some(outcome) = slot.state.lock().cached(Timestamp::now()) {
            return outcome;
        }
        let _turn = match slot.signing_in.try_lock() {
            Ok(turn) => turn,
            Err(_) => {
                if let Some(token) = slot.state.lock().usable(Timestamp::now()) {
                    return Ok(token);
                }
                slot.signing_in.lock().await
            }
        };
        if let Some(outcome) = slot.state.lock().cached(Timestamp::now()) {
            return outcome;
        }
        // Boxed, because the SDK's large future would otherwise be part of every request's.
        let outcome = Box::pin(sign_in()).await;
        slot.state.lock().record(outcome, Timestamp::now())
    }

    /// Notes that `token` was answered with 401.
    pub(crate) fn rejected(&self, scope: &str, token: &Token) {
        let slot = self.slot(scope);
        slot.state.lock().rejected(token, Timestamp::now());
    }

    fn slot(&self, scope: &str) -> Arc<Slot> {
        self.0.lock().entry(scope.to_owned()).or_default().clone()
    }
}

impl State {
    /// The outcome to give without signing in, if there is one.
    fn cached(&self, now: Timestamp) -> Option<Result<Token, Error>> {
        if let Some(token) = self.token.as_ref().filter(|token| now < token.renew_at) {
            return Some(Ok(token.clone()));
        }
        let failure = self.failure.as_ref()?;
        (now < failure.until).then(|| self.token_or_error(failure, now))
    }

    /// The token even if it is due for renewal, while it still works.
    fn usable(&self, now: Timestamp) -> Option<Token> {
        let works = |token: &&Token| token.expires_at.duration_since(now) > EXPIRY_MARGIN;
        let token = self.token.as_ref().filter(works)?;
        let next_try = self.failure.as_ref().map_or(now, |failure| failure.until);
        Some(Token {
            renew_at: next_try.max(now + FIRST_PAUSE),
            ..token.clone()
        })
    }

    fn token_or_error(&self, failure: &Failure, now: Timestamp) -> Result<Token, Error> {
        let wait = failure.until.duration_since(now).unsigned_abs();
        self.usable(now)
            .ok_or_else(|| failure.error.clone().with_retry_after(Some(wait)))
    }

    fn record(&mut self, outcome: Result<Token, Error>, now: Timestamp) -> Result<Token, Error> {
        match outcome {
            Ok(token) => {
                self.failure = None;
                Ok(self.token.insert(token).clone())
            }
            Err(error) => {
                tracing::warn!(%error, "could not sign in to Azure");
                let last = self.failure.take();
                let pause = last.map_or(FIRST_PAUSE, |last| (last.pause * 2).min(LONGEST_PAUSE));
                let until = now + pause.max(error.retry_after().unwrap_or_default());
                let failure = Failure {
                    error,
                    pause,
                    until,
                };
                let outcome = self.token_or_error(&failure, now);
                self.failure = Some(failure);
                outcome
            }
        }
    }

    fn rejected(&mut self, token: &Token, now: Timestamp) {
        let is_due = |dropped_at| now.duration_since(dropped_at) >= DROP_INTERVAL;
        let is_rejected = |cached: &mut Token| cached.secret == token.secret;
        if self.dropped_at.is_none_or(is_due) && self.token.take_if(is_rejected).is_some() {
            self.dropped_at = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn hour_token(secret: &str, issued: i64) -> Token {
        Token::new(secret.into(), at(issued + 3600), at(issued))
    }

    fn refused() -> Result<Token, Error> {
        Err(Error::unreadable("refused"))
    }

    #[test]
    fn a_token_is_renewed_halfway_and_outlasts_a_failed_renewal() {
        let mut state = State::default();
        let token = state.record(Ok(hour_token("old", 0)), at(0)).unwrap();
        assert_eq!(token.renew_at, at(1800));
        assert_eq!(state.cached(at(1799)).unwrap().unwrap(), token);
        assert!(state.cached(at(1800)).is_none());

        assert_eq!(
            state.record(refused(), at(1800)).unwrap(),
            Token {
                renew_at: at(1801),
                ..token
            }
        );
        assert!(state.cached(at(1801)).is_none());
        assert!(state.record(refused(), at(3550)).is_err());
    }

    #[test]
    fn refused_logins_are_spaced_out_until_one_succeeds() {
        let mut state = State::default();
        let pause = |state: &mut State| {
            state
                .record(refused(), at(0))
                .unwrap_err()
                .retry_after()
                .unwrap()
                .as_secs()
        };
        assert_eq!(
            [(); 8].map(|()| pause(&mut state)),
            [1, 2, 4, 8, 16, 32, 60, 60]
        );
        assert!(state.cached(at(59)).unwrap().is_err());
        assert!(state.cached(at(60)).is_none());

        state
            .record(Ok(hour_token("long gone", -7200)), at(-7200))
            .unwrap();
        assert_eq!(pause(&mut state), 1);
    }

    #[test]
    fn steady_rejections_do_not_cause_a_login_each() {
        let mut state = State::default();
        let [first, second] = ["first", "second"].map(|secret| hour_token(secret, 0));
        state.token = Some(first.clone());
        state.rejected(&first, at(0));
        assert_eq!(state.token, None);

        state.token = Some(second.clone());
        state.rejected(&second, at(29));
        state.rejected(&first, at(30));
        assert_eq!(state.token.as_ref(), Some(&second));
        state.rejected(&second, at(30));
        assert_eq!(state.token, None);
    }
}
