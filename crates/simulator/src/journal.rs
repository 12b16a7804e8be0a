//! The state on disk: a file to which each request appends what it changed, as one line.
//!
//! A write therefore costs the same with a thousand clusters as with one, and a process that is
//! killed loses at most a line whose request was never answered.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::arm::Change;
use crate::settings::Settings;
use crate::{Cloud, Error, folder};

#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Arm(Cloud, Change),
    Settings(Arc<Settings>),
}

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    size: usize,
    size_when_rewritten: usize,
}

impl Journal {
    pub(crate) fn open(path: PathBuf) -> Result<(Self, Vec<Record>), Error> {
        let content = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(Error::file(&path))?,
        };
        let mut records = Vec::new();
        let whole_lines = content
            .split_inclusive(|byte| *byte == b'\n')
            .filter(|line| line.ends_with(b"\n"));
        for (index, line) in whole_lines.enumerate() {
            let damaged =
                |error| Error::damaged(&path, format_args!("entry {}: {error}", index + 1));
            records.extend(serde_json::from_slice::<Vec<Record>>(line).map_err(damaged)?);
        }
        let file = folder::open_to_append(&path)?;
        Ok((
            Self {
                path,
                file,
                size: 0,
                size_when_rewritten: 0,
            },
            records,
        ))
    }

    pub(crate) fn append(&mut self, records: &[Record]) -> Result<(), Error> {
        let line = self.line(records)?;
        // The size stays at its maximum if the write fails. That forces a rewrite, which repairs the
        // file.
        let size = std::mem::replace(&mut self.size, usize::MAX);
        self.file
            .write_all(&line)
            .map_err(Error::file(&self.path))?;
        self.size = size.saturating_add(line.len());
        Ok(())
    }

    /// Whether most of the file is out of date.
    pub(crate) fn wants_rewrite(&self) -> bool {
        self.size > 4 * self.size_when_rewritten + (8 << 20)
    }

    /// Replaces the file by the whole state.
    pub(crate) fn rewrite(&mut self, records: impl Iterator<Item = Record>) -> Result<(), Error> {
        let mut content = Vec::new();
        for record in records {
            content.extend(self.line(&[record])?);
        }
        folder::replace(&self.path, &content)?;
        self.file = folder::open_to_append(&self.path)?;
        (self.size, self.size_when_rewritten) = (content.len(), content.len());
        Ok(())
    }

    fn line(&self, records: &[Record]) -> Result<Vec<u8>, Error> {
        let mut line =
            serde_json::to_vec(records).map_err(|error| Error::file(&self.path)(error.into()))?;
        line.push(b'\n');
        Ok(line)
    }
}
