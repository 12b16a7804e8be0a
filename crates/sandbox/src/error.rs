//! The sandbox's error types.

use std::fmt::{self, Write as _};
use std::io;
use std::path::{Path, PathBuf};

type Source = Box<dyn std::error::Error + Send + Sync>;

/// The result of anything that a sandbox does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the sandbox. Its message does not include its source, so print the whole error chain.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "the sandbox has no download for {platform}; put etcd, kube-apiserver and \
         kube-controller-manager into a folder and name it in KUBEBUILDER_ASSETS"
    )]
    UnsupportedPlatform { platform: String },

    #[error(
        "KUBEBUILDER_ASSETS names {}, which has no {program}; add that program, or unset the \
         variable to have it downloaded", dir.display()
    )]
    MissingAsset { dir: PathBuf, program: &'static str },

    #[error(
        "could not download {url} (check the network, or name a folder with etcd, kube-apiserver \
         and kube-controller-manager in KUBEBUILDER_ASSETS)"
    )]
    Download { url: String, source: reqwest::Error },

    #[error(
        "{url} has the wrong checksum (SHA-256 {actual}, expected {expected}) and was discarded; \
         try again, and check whether a proxy or mirror changes it"
    )]
    Checksum {
        url: String,
        expected: String,
        actual: String,
    },

    #[error("another sandbox is running in {}; stop it, or choose another folder", dir.display())]
    InUse { dir: PathBuf },

    #[error(
        "{} was not written by a sandbox and would be replaced; choose another folder",
        file.display()
    )]
    ForeignFile { file: PathBuf },

    #[error("{name} {cause}; see {}", log.display())]
    Child {
        name: String,
        cause: String,
        log: PathBuf,
    },

    #[error("{name} could not listen, because its port was taken; see {}", log.display())]
    PortTaken { name: String, log: PathBuf },

    #[error("nothing was applied{}", indented(.0))]
    Refused(Vec<Refusal>),

    #[error("could not {action}")]
    Failed { action: String, source: Source },
}

/// One reason why the management cluster refused an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The object's position in the list that was to be applied.
    pub index: usize,
    /// The object's kind and name.
    pub object: String,
    /// The path of the field at fault, if the API server named one.
    pub field: Option<String>,
    pub problem: String,
    pub remedy: &'static str,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = self.field.as_ref().map(|field| format!("{field}: "));
        let Self {
            object,
            problem,
            remedy,
            ..
        } = self;
        write!(
            f,
            "{object}: {}{problem}; {remedy}",
            field.unwrap_or_default()
        )
    }
}

fn indented(refusals: &[Refusal]) -> String {
    refusals.iter().fold(String::new(), |mut text, refusal| {
        let _ = write!(text, "\n  {refusal}");
        text
    })
}

impl Error {
    pub(crate) fn failed(action: impl fmt::Display, source: impl Into<Source>) -> Self {
        Self::Failed {
            action: action.to_string(),
            source: source.into(),
        }
    }
}

/// Adds the failed action to an error. The text completes the phrase "could not ...".
pub(crate) trait Action<T> {
    fn action(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Source>> Action<T> for Result<T, E> {
    fn action(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|source| Error::failed(action, source))
    }
}

/// Returns a function that turns an I/O error into "could not `verb` `path`".
pub(crate) fn on_file<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |source| Error::failed(format_args!("{verb} {}", path.display()), source)
}
