//! Reads users' manifests.
//!
//! Files are decoded, the variables of templates are substituted as clusterctl does, and the YAML is read as kubectl
//! does. Each [`Document`] remembers the line of each field, so that a fault found much later can point
//! into the file. No message quotes a value of the input, which may be a secret.

mod document;
mod env_file;
mod files;
mod plan;
mod problem;
mod scalar;
mod template;
mod variables;
mod yaml;

use std::cell::LazyCell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use capz_api::{Fault, aso, cluster_api};

pub use document::Document;
pub use plan::Plan;
pub use problem::{Problem, Problems};
pub(crate) use problem::{is_unsafe, printable};
pub(crate) use scalar::yaml_text;
pub use template::Substitution;
pub use variables::Variables;

use files::Source;
use template::Usage;
use variables::Filled;

/// The flags of every command that reads manifests.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Manifests in YAML or JSON: a file, a folder, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
    pub files: Vec<PathBuf>,

    /// KEY=value lines for the manifests' ${VARIABLES}; they win over the environment
    #[arg(long = "env-file", value_name = "FILE")]
    pub env_files: Vec<PathBuf>,

    /// Which files have their ${VARIABLES} filled in
    #[arg(long, value_enum, value_name = "WHEN", default_value_t)]
    pub substitute: Substitution,
}

impl Args {
    pub fn read(&self) -> Result<Manifests, Problems> {
        Manifests::read(&self.files, self.variables()?)
    }

    pub(crate) fn variables(&self) -> Result<Variables, Problems> {
        Ok(Variables::with_env_files(&self.env_files)?.filling(self.substitute))
    }
}

/// A set of objects, each once, in the order of the input.
pub struct Manifests {
    pub documents: Vec<Document>,
    /// The variables that the manifests were filled from.
    pub(crate) variables: Variables,
}

impl Manifests {
    /// Reads files, folders and `-`.
    pub fn read(paths: &[PathBuf], variables: Variables) -> Result<Self, Problems> {
        Self::from_sources(&files::read_all(paths)?, variables)
    }

    /// Reads text that is already in memory. Problems give `name` as its file.
    pub fn parse(name: &str, text: &str, variables: Variables) -> Result<Self, Problems> {
        Self::from_sources(&[Source::new(name, text)], variables)
    }

    fn from_sources(sources: &[Source], variables: Variables) -> Result<Self, Problems> {
        let mut problems = Vec::new();
        let mut documents = Vec::new();
        let usage = Usage::of(sources);
        for Source { name, text } in sources {
            let is_template = match variables.substitution {
                Substitution::Auto => usage.read_in(text).next().is_some(),
                Substitution::Always => true,
                Substitution::Never => false,
            };
            let needed = LazyCell::new(|| HashSet::<_>::from_iter(usage.read_in(text)));
            let filled = match is_template {
                true => variables.fill_where(name, text, &|at| needed.contains(&at)),
                false => Ok(Filled::verbatim(text.clone())),
            };
            match filled.and_then(|filled| yaml::parse(name, &filled)) {
                Ok(nodes) => {
                    for node in nodes {
                        document::collect(name, node, &mut documents, &mut problems);
                    }
                }
                Err(found) => problems.extend(found.0),
            }
        }
        drop_generated(&mut documents);
        let documents = distinct(documents, &mut problems);
        Problems(problems).or(Self {
            documents,
            variables,
        })
    }
}

/// Removes generated objects, which an export of a whole namespace includes. Applied again, they would
/// count as the user's own, and the controllers would never update or delete them.
fn drop_generated(documents: &mut Vec<Document>) {
    let key = |d: &Document| [d.namespace(), d.kind(), d.name()].map(str::to_owned);
    let controller = |d: &Document| {
        let [kind, name] = d.controller.clone()?;
        Some([d.namespace().to_owned(), kind, name])
    };
    let present: HashSet<_> = documents.iter().map(key).collect();
    let generated = documents.extract_if(.., |d| {
        let is_generated = aso::is_aso_group(d.group())
            || (d.group() == cluster_api::GROUP && matches!(d.kind(), "Machine" | "MachineSet"));
        is_generated && controller(d).is_some_and(|key| present.contains(&key))
    });
    // Also remove what those control, such as a Machine's infrastructure and bootstrap configuration.
    let generated: HashSet<_> = generated.map(|d| key(&d)).collect();
    documents.retain(|d| controller(d).is_none_or(|key| !generated.contains(&key)));
}

/// Removes identical duplicates, such as one identity in two templates, and reports conflicting ones.
fn distinct(documents: Vec<Document>, problems: &mut Vec<Problem>) -> Vec<Document> {
    let mut kept: Vec<Document> = Vec::new();
    let mut seen = HashMap::new();
    for document in documents {
        match seen.entry(document.key().map(str::to_owned)) {
            Entry::Occupied(first) if !document.name().is_empty() => {
                let first: &Document = &kept[*first.get()];
                if first.object != document.object {
                    let problem = format!("is also defined, differently, at {}", first.place());
                    let fault = Fault::new("", problem, "keep one of the two, or rename one");
                    problems.push(document.problem(fault));
                }
            }
            entry => {
                entry.or_insert(kept.len());
                kept.push(document);
            }
        }
    }
    kept
}
