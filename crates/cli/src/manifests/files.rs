//! Reads files, folders and standard input as text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Problem, Problems};

/// The size limit of a file. A thousand clusters, exported with their status, take about half of it.
pub(super) const MAX_BYTES: usize = 128 << 20;

pub(super) struct Source {
    pub(super) name: String,
    pub(super) text: String,
}

impl Source {
    pub(super) fn new(name: &str, text: impl Into<String>) -> Self {
        let (name, text) = (name.to_owned(), text.into());
        Self { name, text }
    }
}

pub(super) fn read_all(paths: &[PathBuf]) -> Result<Vec<Source>, Problems> {
    let mut sources = Vec::new();
    let mut problems = Vec::new();
    for result in paths.iter().flat_map(|path| read_argument(path)) {
        match result {
            Ok(source) => sources.push(source),
            Err(problem) => problems.push(*problem),
        }
    }
    Problems(problems).or(sources)
}

pub(super) fn read(path: &Path) -> Result<Source, Box<Problem>> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| unreadable(&name, &error))?;
    read_from(&name, file)
}

/// Reads standard input, a file, or each manifest in a folder.
fn read_argument(path: &Path) -> Vec<Result<Source, Box<Problem>>> {
    if path.as_os_str() == "-" {
        return vec![read_from("(standard input)", io::stdin())];
    }
    if !path.is_dir() {
        return vec![read(path)];
    }
    let name = path.display().to_string();
    match manifests_in(path) {
        Ok(paths) if paths.is_empty() => {
            let problem = "holds no .yaml, .yml or .json file";
            vec![Err(
                Problem::new(&name, None, problem, "check the path").into()
            )]
        }
        Ok(paths) => paths.iter().map(|path| read(path)).collect(),
        Err(error) => vec![Err(unreadable(&name, &error).into())],
    }
}

/// Lists manifest files recursively. Links to folders are not followed, so there are no cycles.
fn manifests_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.starts_with('.') || name.starts_with("kustomization.") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            paths.extend(manifests_in(&entry.path())?);
        } else if matches!(name.rsplit_once('.'), Some((_, "yaml" | "yml" | "json"))) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn read_from(name: &str, reader: impl Read) -> Result<Source, Box<Problem>> {
    let mut bytes = Vec::new();
    let mut limited = reader.take(MAX_BYTES as u64 + 1);
    limited
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(name, &error))?;
    if bytes.len() > MAX_BYTES {
        let problem = format!("is larger than {} MiB", MAX_BYTES >> 20);
        let remedy = "split it into several files";
        return Err(Problem::new(name, None, problem, remedy).into());
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without a byte order mark decodes as UTF-8 with a NUL beside each ASCII character.
    let starts_with_nul = text.chars().take(2).any(|c| c == '\0');
    if is_malformed || starts_with_nul {
        let line = text
            .find(['\0', char::REPLACEMENT_CHARACTER])
            .map(|at| text[..at].split('\n').count());
        let problem = "is neither UTF-8 nor UTF-16 with a byte order mark";
        return Err(Problem::new(name, line, problem, "save it as UTF-8").into());
    }
    Ok(Source::new(name, normalise(&text)))
}

fn unreadable(name: &str, error: &io::Error) -> Problem {
    let problem = format!("cannot be read: {error}");
    Problem::new(name, None, problem, "check the path")
}

/// Unifies line endings and drops byte order marks, of which files joined with `cat` have several.
fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace("\n\u{feff}", "\n")
}
