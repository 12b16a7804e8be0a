//! Registering a resource provider that a subscription has never used.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::budget::{RequestInfo, SubscriptionKey};
use crate::error::ArmErrorBody;
use crate::idle::IdleMap;
use crate::login::Identity;
use crate::{Class, Error};

pub(crate) const API_VERSION: &str = "2019-05-01";
pub(crate) const UNREGISTERED: &[&str] = &[
    "MissingSubscriptionRegistration",
    "MissingRegistrationForResourceProvider",
    "SubscriptionNotRegistered",
];
pub(crate) const REMEDY: &str =
    "if this lasts, register the resource provider with `az provider register --namespace <name>`";

/// Registering takes a minute or so, during which every resource of the provider is refused.
const ATTEMPT_INTERVAL: Duration = Duration::from_secs(120);
const RECHECK: Duration = Duration::from_secs(10);

/// The resource provider that `error_body` reports as unregistered. It need not be the one that was
/// called: an AKS add-on, for example, depends on other providers.
pub(crate) fn missing_provider<'a>(
    error_body: &'a ArmErrorBody,
    request: &'a RequestInfo<'_>,
) -> Option<&'a str> {
    let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric());
    let is_namespace = |text: &&str| text.contains('.') && text.split('.').all(is_word);
    let mut candidates = error_body.targets().chain([request.namespace()]);
    error_body
        .has(UNREGISTERED)
        .then(|| candidates.find(is_namespace))?
}

/// When registration was last requested, and the error to repeat if Azure refused it.
#[derive(Default)]
struct Attempt {
    at: Option<Instant>,
    refusal: Option<Error>,
}

/// The latest attempts, by identity, since one identity may have a permission that another lacks.
#[derive(Default)]
pub(crate) struct Registrations(Mutex<IdleMap<(Identity, SubscriptionKey, String), Attempt>>);

impl Registrations {
    /// Runs `register` unless that was done lately, and returns the error for the refused request.
    pub(crate) async fn ensure(
        &self,
        identity: &Identity,
        request: RequestInfo<'_>,
        namespace: &str,
        register: impl Future<Output = Result<(), Error>>,
    ) -> Error {
        let provider = namespace.to_ascii_lowercase();
        let key = (identity.clone(), request.subscription_key(), provider);
        let now = Instant::now();
        {
            let mut attempts = self.0.lock();
            let attempt = attempts.touch(key.clone(), now);
            if attempt.at.is_some_and(|at| now < at + ATTEMPT_INTERVAL) {
                let refusal = attempt.refusal.clone();
                return refusal.unwrap_or_else(|| in_progress(namespace));
            }
            attempt.at = Some(now);
            attempt.refusal = None;
        }
        let Err(error) = register.await else {
            let subscription = request.id.subscription();
            tracing::info!(namespace, subscription, "registering a resource provider");
            return in_progress(namespace);
        };
        let mut attempts = self.0.lock();
        let attempt = attempts.touch(key, now);
        if matches!(error.class(), Class::RetrySoon | Class::Throttled) {
            attempt.at = None;
            return error;
        }
        let message = format!(
            "the subscription is not registered for {namespace}, and registering it failed: {error}"
        );
        let refusal = Error::misconfigured(UNREGISTERED[0], &message, REMEDY);
        attempt.refusal.insert(refusal).clone()
    }
}

fn in_progress(namespace: &str) -> Error {
    let message = format!("the subscription is being registered for {namespace}");
    Error::new(Class::RetrySoon, UNREGISTERED[0], &message, REMEDY).with_retry_after(Some(RECHECK))
}
