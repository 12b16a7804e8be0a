//! Access to Azure with the credentials of the user who runs the command.
//!
//! The login comes from the variables that Azure's own tools read. Credentials and endpoints in the
//! manifests are not used: they are meant for the manager, and a pull request could point them
//! anywhere.

mod pace;

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use capz_arm::{
    ArmId, Azure, Class, Client, Cloud, Credential, EnvironmentFile, Error, Login, Proxy, Recorder,
    Secret,
};
use serde_json::Value;

use self::pace::Pace;
use crate::manifests::Variables;

pub(crate) const ENVIRONMENT_FILE: &str = "AZURE_ENVIRONMENT_FILEPATH";
const ATTEMPTS: u32 = 4;
/// The longest `Retry-After` to wait for. With a longer one, the command fails and can be run again.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

/// An ARM client that can only read, and stays within Azure's limits.
pub(crate) struct Reader {
    client: Client,
    pace: Pace,
}

/// A client that signs in as the user. `environment` names the cloud, unless `AZURE_ENVIRONMENT` does.
pub(crate) fn client(
    variables: &Variables,
    environment: &str,
    recorder: Option<Recorder>,
) -> anyhow::Result<Client> {
    let get = |name: &str| variables.get(name).filter(|value| !value.is_empty());
    let file = get(ENVIRONMENT_FILE).map(environment_file).transpose()?;
    let named = Cloud::named(
        get("AZURE_ENVIRONMENT").unwrap_or(environment),
        file.as_ref(),
    );
    let named = named.map_err(with_remedy)?;
    let cloud = Cloud::custom(
        get("AZURE_AUTHORITY_HOST").unwrap_or(named.authority()),
        get("AZURE_RESOURCE_MANAGER_ENDPOINT").unwrap_or(named.resource_manager()),
        get("AZURE_RESOURCE_MANAGER_AUDIENCE").unwrap_or(named.audience()),
    );
    let cloud = cloud.map_err(with_remedy)?;
    // The HTTP client reads the process's environment itself, so only values from an env file are
    // passed.
    let from_file = |name: &str| get(name).filter(|v| std::env::var(name).as_deref() != Ok(*v));
    let roots = from_file("SSL_CERT_FILE").map(|path| read(path, "SSL_CERT_FILE"));
    let options = capz_arm::Options {
        proxy: match from_file("HTTPS_PROXY") {
            None => Proxy::FromEnvironment,
            Some(url) => Proxy::Url {
                url: url.to_owned(),
                no_proxy: get("NO_PROXY").unwrap_or_default().to_owned(),
            },
        },
        extra_roots: roots.transpose()?.unwrap_or_default(),
        register_providers: false,
        recorder,
        ..Default::default()
    };

    let login = if let Some(secret) = get("AZURE_CLIENT_SECRET") {
        Login::ClientSecret(Secret::new(secret))
    } else if let Some(path) = get("AZURE_CLIENT_CERTIFICATE_PATH") {
        Login::Certificate {
            data: read(path, "AZURE_CLIENT_CERTIFICATE_PATH")?.into(),
            password: get("AZURE_CLIENT_CERTIFICATE_PASSWORD").map(Secret::new),
        }
    } else if let Some(path) = get("AZURE_FEDERATED_TOKEN_FILE") {
        Login::WorkloadIdentity {
            token_file: path.into(),
        }
    } else {
        Login::AzureCli
    };
    let id = |name: &str| match get(name) {
        Some(id) => Ok(id.to_owned()),
        None if login == Login::AzureCli => Ok(String::new()),
        None => bail!("{name} is not set; set it in the environment or in an --env-file"),
    };
    let credential = Credential {
        tenant_id: id("AZURE_TENANT_ID")?,
        client_id: id("AZURE_CLIENT_ID")?,
        login,
    };
    let client = Azure::new(options).and_then(|azure| azure.client(&cloud, &credential));
    client.map_err(with_remedy)
}

impl Reader {
    /// See [`client`].
    pub(crate) fn new(variables: &Variables, environment: &str) -> anyhow::Result<Self> {
        Ok(Self {
            client: client(variables, environment, None)?,
            pace: Pace::default(),
        })
    }

    /// Fails if the login does, which would otherwise fail each read by itself.
    pub(crate) async fn sign_in(&self) -> anyhow::Result<()> {
        let scope = self.client.cloud().scope();
        let token = with_retries(|| self.client.token(&scope)).await;
        token.map(drop).context("could not sign in to Azure")
    }

    /// `None` if Azure says that it does not exist.
    pub(crate) async fn get(&self, id: &ArmId, api_version: &str) -> anyhow::Result<Option<Value>> {
        self.pace.wait(id, None).await;
        let answer = with_retries(|| self.client.get(id, api_version)).await;
        answer.with_context(|| format!("could not read {id}"))
    }

    /// Returns an empty list if the scope is in a resource group and does not exist.
    pub(crate) async fn list(
        &self,
        scope: &ArmId,
        collection: &str,
        api_version: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<Vec<Value>> {
        self.pace.wait(scope, Some(collection)).await;
        let may_be_absent = scope.resource_group().is_some();
        let list = || async {
            match self
                .client
                .list(scope, collection, api_version, query)
                .await
            {
                Err(error) if may_be_absent && error.is_not_found() => Ok(Vec::new()),
                other => other,
            }
        };
        let answer = with_retries(list).await;
        answer.with_context(|| format!("could not read {scope}/{collection}"))
    }
}

async fn with_retries<T, F>(call: impl Fn() -> F) -> anyhow::Result<T>
where
    F: Future<Output = Result<T, Error>>,
{
    retrying(call).await.map_err(with_remedy)
}

/// Repeats a call a few times, for as long as its error is one that passes.
pub(crate) async fn retrying<T, F>(call: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut attempt = 1;
    loop {
        let error = match call().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let wait = error
            .retry_after()
            .unwrap_or(Duration::from_millis(250) * attempt);
        let is_transient = matches!(error.class(), Class::RetrySoon | Class::Throttled);
        if !is_transient || attempt == ATTEMPTS || wait > MAX_RETRY_AFTER {
            return Err(error);
        }
        tokio::time::sleep(wait).await;
        attempt += 1;
    }
}

pub(crate) fn with_remedy(error: Error) -> anyhow::Error {
    let (code, message, remedy) = (error.code(), error.message(), error.remedy());
    anyhow!("{code}: {message}\n    fix: {remedy}")
}

pub(crate) fn environment_file(path: &str) -> anyhow::Result<EnvironmentFile> {
    let bytes = read(path, ENVIRONMENT_FILE)?;
    let file = EnvironmentFile::parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(with_remedy);
    file.with_context(|| format!("{ENVIRONMENT_FILE} names {path}"))
}

fn read(path: &str, variable: &str) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("{variable} names {path}, which cannot be read"))
}
