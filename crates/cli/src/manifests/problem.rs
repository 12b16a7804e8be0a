//! Faults with their place in the input.

use std::fmt;

use capz_api::Fault;

/// A fault, and where the user will find it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub file: String,
    pub line: Option<usize>,
    /// The kind and name of the faulty object, once the file has been parsed that far.
    pub object: Option<String>,
    pub fault: Fault,
}

/// Everything that is wrong with the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problems(pub Vec<Problem>);

impl Problem {
    pub(super) fn new(
        file: &str,
        line: Option<usize>,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            file: file.to_owned(),
            line,
            object: None,
            fault: Fault::new("", problem, remedy),
        }
    }

    /// `file:line: Kind name: field: problem`, without the remedy.
    pub(super) fn headline(&self) -> String {
        let place = match self.line {
            Some(line) => format!("{}:{line}", self.file),
            None => self.file.clone(),
        };
        let object = self.object.as_deref().unwrap_or_default();
        let mut parts = vec![&*place, object, &self.fault.field, &self.fault.problem];
        parts.retain(|part| !part.is_empty());
        printable(&parts.join(": "))
    }
}

/// One line; with `{:#}`, the remedy gets a line of its own.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joint = if f.alternate() { "\n    fix: " } else { "; " };
        let remedy = printable(&self.fault.remedy);
        write!(f, "{}{joint}{remedy}", self.headline())
    }
}

impl Problems {
    /// `value`, if there is nothing to report.
    pub(crate) fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() {
            Ok(value)
        } else {
            Err(self)
        }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.len() {
            1 => f.write_str("the input has a problem")?,
            count => write!(f, "the input has {count} problems")?,
        }
        for problem in &self.0 {
            write!(f, "\n\n{problem:#}")?;
        }
        Ok(())
    }
}

/// Whether a character can steer a terminal, or hide or reorder the text around it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{61c}'
                | '\u{200b}'
                | '\u{200e}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{feff}'
                | '\u{e0000}'..='\u{e007f}'
        )
}

/// Escapes the characters that are [unsafe](is_unsafe) to print.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
    }
    safe
}
