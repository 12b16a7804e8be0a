//! Writing to standard output, with optional colour. Only [`Painter::paint`] escapes control
//! characters: [`print()`] writes its text as it is.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;
use serde::Serialize;

use crate::manifests::{is_unsafe, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    Bold,
    Faint,
    Green,
    Yellow,
    Red,
}

/// Escapes and colours text. The default uses no colour.
#[derive(Clone, Copy, Default)]
pub(crate) struct Painter {
    colour: bool,
}

impl Painter {
    pub(crate) fn for_stdout() -> Self {
        let is_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self {
            colour: io::stdout().is_terminal() && !is_disabled,
        }
    }

    pub(crate) fn paint(self, style: Style, text: &str) -> String {
        let text = printable(text);
        let code = match style {
            _ if !self.colour => return text,
            Style::Plain => return text,
            Style::Bold => "1",
            Style::Faint => "2",
            Style::Green => "32",
            Style::Yellow => "33",
            Style::Red => "1;31",
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

/// Writes to standard output. Returns `false` if the reader has closed the pipe, which is not an error.
pub(crate) fn print(text: &str) -> anyhow::Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).context("could not write to standard output"),
    }
}

/// Joins lines, with a newline after each.
pub(crate) fn joined(lines: Vec<String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Indented JSON and a newline, with escapes for the characters that are unsafe to print.
pub(crate) fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let mut safe = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c != '\n' && is_unsafe(c) {
            let units = c.encode_utf16(&mut [0; 2]).to_vec();
            safe.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            safe.push(c);
        }
    }
    Ok(safe + "\n")
}
