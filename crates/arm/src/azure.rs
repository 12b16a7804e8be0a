//! The entry point of the crate: [`Azure`] holds what all clients of a process share, and creates them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::budget::Budget;
use crate::http::Http;
use crate::idle::IdleMap;
use crate::login::{Authenticator, Identity, Tokens};
use crate::registration::Registrations;
use crate::{Client, Cloud, Credential, Error, Observer, Permit, Proxy, Recorder};

/// Settings for the whole process. The defaults suit a manager in a pod.
#[derive(Clone)]
pub struct Options {
    /// How to reach Entra and Resource Manager.
    pub proxy: Proxy,
    /// PEM certificates to trust besides the system's, which `SSL_CERT_FILE` may replace.
    pub extra_roots: Vec<u8>,
    /// An `http://` address to ask for managed identity tokens instead of the VM's metadata
    /// service: the value of `AZURE_POD_IDENTITY_AUTHORITY_HOST`.
    pub managed_identity_host: Option<String>,
    /// The longest that one request or one login may take.
    pub timeout: Duration,
    /// Whether to register a resource provider that the subscription lacks. That is a write, so
    /// commands that promise only to read turn it off.
    pub register_providers: bool,
    /// The part of each of Azure's published request limits that this process may use, such as 0.8.
    /// Without one, requests are sent until Azure says that none are left.
    pub request_share: Option<f64>,
    /// Appended to the user agent: the value of `AZURE_USER_AGENT_SUFFIX`.
    pub user_agent_suffix: String,
    /// Called for every request that is sent.
    pub observer: Option<Observer>,
    /// Called for every answer of Resource Manager, with both bodies and their secrets.
    pub recorder: Option<Recorder>,
    /// Checked right before each request. If it returns false, the request is not sent and the call
    /// never returns.
    pub permit: Option<Permit>,
    /// Gives the parent for the span of each request, which has the target `trace`.
    pub parent_span: fn() -> tracing::Span,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            proxy: Proxy::default(),
            extra_roots: Vec::new(),
            managed_identity_host: None,
            // Resource Manager times a provider out after 60 s, with a better error than ours.
            timeout: Duration::from_secs(70),
            register_providers: true,
            request_share: None,
            user_agent_suffix: String::new(),
            observer: None,
            recorder: None,
            permit: None,
            parent_span: tracing::Span::none,
        }
    }
}

/// Connections, tokens and request budgets. Make one for the process; clones share everything.
#[derive(Clone)]
pub struct Azure(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) http: Http,
    pub(crate) authenticator: Authenticator,
    pub(crate) budget: Budget,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) registrations: Option<Registrations>,
    tokens: Mutex<IdleMap<Identity, Arc<Tokens>>>,
}

impl Azure {
    /// Loads the CA certificates and checks the options. Nothing is sent.
    pub fn new(options: Options) -> Result<Self, Error> {
        let http = Http::remote(&options)?;
        Ok(Self(Arc::new(Shared {
            authenticator: Authenticator::new(http.clone(), &options)?,
            http,
            budget: Budget::new(options.request_share),
            recorder: options.recorder,
            registrations: options.register_providers.then(Registrations::default),
            tokens: Mutex::default(),
        })))
    }

    /// A client that acts as `credential` in `cloud`. It signs in on first use; only the form
    /// of the IDs and of certificate data is checked here.
    ///
    /// This is cheap: call it on every reconcile, with the credential as it is now. Equal
    /// arguments share their tokens, and any difference makes another identity. Under a request limit
    /// each client queues for one turn, in which it makes all of its requests.
    pub fn client(&self, cloud: &Cloud, credential: &Credential) -> Result<Client, Error> {
        credential.check()?;
        let identity = Identity {
            cloud: cloud.clone(),
            credential: credential.clone(),
        };
        let mut tokens = self.0.tokens.lock();
        Ok(Client {
            shared: self.0.clone(),
            tokens: tokens.touch(identity.clone(), Instant::now()).clone(),
            identity: Arc::new(identity),
            turns: Arc::default(),
        })
    }
}

impl fmt::Debug for Azure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Azure").finish_non_exhaustive()
    }
}
