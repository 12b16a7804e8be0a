//! `${VARIABLES}` as clusterctl fills them: in the text, before any YAML is parsed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::files::{self, MAX_BYTES};
use super::{Problem, Problems, Substitution, env_file};

const MAX_NESTING: usize = 16;
/// The limit for the value of one `${...}`. An API server accepts no larger request.
const MAX_VALUE_BYTES: usize = 3 << 20;

/// Values for the variables in manifests. Some are secrets, so there is no `Debug`.
#[derive(Clone, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    pub(super) substitution: Substitution,
}

impl Variables {
    pub fn from_environment() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// The process's environment, overlaid with env files in their order.
    pub(crate) fn with_env_files(paths: &[PathBuf]) -> Result<Self, Problems> {
        let mut variables = Self::from_environment();
        paths.iter().try_for_each(|path| variables.load(path))?;
        Ok(variables)
    }

    /// Decides which files these variables are filled into.
    #[must_use]
    pub fn filling(self, substitution: Substitution) -> Self {
        Self {
            substitution,
            ..self
        }
    }

    /// Adds the variables of an env file, in place of those of the same name.
    pub fn load(&mut self, path: &Path) -> Result<(), Problems> {
        env_file::load(&files::read(path).map_err(|problem| *problem)?, self)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.values.insert(name.into(), value.into());
    }

    /// Substitutes the variables in `text`. A comment line that cannot be filled is left as it is.
    pub(crate) fn fill(&self, file: &str, text: &str) -> Result<Filled, Problems> {
        self.fill_where(file, text, &|_| true)
    }

    /// Like [`Self::fill`], but a `${` that cannot be filled stays unless its offset `is_needed`.
    pub(super) fn fill_where(
        &self,
        file: &str,
        text: &str,
        is_needed: &dyn Fn(usize) -> bool,
    ) -> Result<Filled, Problems> {
        let mut substituter = Substituter {
            variables: self,
            is_needed,
            end_of_line: 0,
            optional: HashSet::new(),
            missing: Vec::new(),
        };
        let mut filled = Filled::default();
        filled.text.reserve(text.len());
        let mut problems = Vec::new();
        let mut reported = HashSet::new();
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            let mut refuse = |problem: String, remedy: &str| {
                problems.push(Problem::new(file, Some(number), problem, remedy));
            };
            substituter.end_of_line += line.len();
            let result = substituter.text(&mut { line }, &[], 0);
            let missing = std::mem::take(&mut substituter.missing);
            let is_comment = line.trim_start().starts_with('#');
            let text = match &result {
                Ok(text) if missing.is_empty() => text,
                _ if is_comment => line,
                Ok(_) => {
                    for name in missing.into_iter().filter(|name| reported.insert(*name)) {
                        let remedy = "export it, or add it to an --env-file; for a rendered file, use --substitute never";
                        refuse(format!("variable {name} is not set"), remedy);
                    }
                    line
                }
                Err(SubstitutionError::TooLarge) => {
                    let limit = MAX_VALUE_BYTES >> 20;
                    let problem = format!("a ${{...}} here gives more than {limit} MiB");
                    refuse(problem, "shorten its value, or nest fewer replacements");
                    break;
                }
                Err(SubstitutionError::Malformed) => {
                    refuse(
                        "a ${...} here is not closed, or not of a known form".to_owned(),
                        "write ${NAME} or ${NAME:=default}, or $${ for a literal ${",
                    );
                    line
                }
            };
            if filled.text.len() + text.len() > MAX_BYTES {
                let limit = MAX_BYTES >> 20;
                let problem = format!("variables make this file larger than {limit} MiB");
                refuse(problem, "split it");
                break;
            }
            let origins = text.split_inclusive('\n').map(|_| number);
            filled.origins.extend(origins);
            filled.text.push_str(text);
        }
        Problems(problems).or(filled)
    }
}

impl<K: Into<String>, V: Into<String>> Extend<(K, V)> for Variables {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, pairs: I) {
        pairs
            .into_iter()
            .for_each(|(name, value)| self.set(name, value));
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut variables = Self::default();
        variables.extend(pairs);
        variables
    }
}

/// Text with its variables filled in.
#[derive(Default)]
pub(crate) struct Filled {
    pub(crate) text: String,
    /// The line of the file that each line of `text` came from: a value may span several.
    origins: Vec<usize>,
}

impl Filled {
    /// Text that is no template.
    pub(super) fn verbatim(text: String) -> Self {
        let origins = (1..=text.lines().count()).collect();
        Self { text, origins }
    }

    pub(crate) fn origin(&self, line: usize) -> usize {
        let origin = self.origins.get(line.saturating_sub(1));
        origin.or(self.origins.last()).copied().unwrap_or(1)
    }
}

enum SubstitutionError {
    Malformed,
    TooLarge,
}

struct Substituter<'a> {
    variables: &'a Variables,
    is_needed: &'a dyn Fn(usize) -> bool,
    /// The offset in the file at which the line that is being filled ends.
    end_of_line: usize,
    /// Variables that have appeared with a default, and need no value from then on.
    optional: HashSet<&'a str>,
    missing: Vec<&'a str>,
}

impl<'a> Substituter<'a> {
    /// Fills `rest` up to the first of `stops`, or to its end if there are none.
    fn text(
        &mut self,
        rest: &mut &'a str,
        stops: &[char],
        depth: usize,
    ) -> Result<String, SubstitutionError> {
        let mut text = String::new();
        while let Some(at) = rest.find(|c| c == '$' || stops.contains(&c)) {
            text.push_str(&rest[..at]);
            *rest = &rest[at..];
            if eat(rest, "${") {
                let (start, missing_before) = (*rest, self.missing.len());
                let value = self.variable(rest, depth + 1);
                let has_failed = matches!(value, Err(SubstitutionError::Malformed))
                    || self.missing.len() > missing_before;
                let offset = self.end_of_line - start.len() - "${".len();
                if depth == 0 && has_failed && !(self.is_needed)(offset) {
                    self.missing.truncate(missing_before);
                    *rest = start;
                    text.push_str("${");
                } else {
                    text.push_str(&value?);
                }
            } else if eat(rest, "$$") || eat(rest, "$") {
                text.push('$');
            } else {
                return Ok(text);
            }
            if depth > 0 {
                bounded(text.len())?;
            } else if text.len() > MAX_BYTES {
                return Ok(text);
            }
        }
        if stops.is_empty() {
            Ok(text + rest)
        } else {
            Err(SubstitutionError::Malformed)
        }
    }

    /// Evaluates what follows a `${`, through its `}`.
    fn variable(&mut self, rest: &mut &'a str, depth: usize) -> Result<String, SubstitutionError> {
        const OPERATORS: [&str; 14] = [
            ":=", ":-", "=", "%%", "%", "##", "#", "^^", "^", ",,", ",", "//", "/", "",
        ];
        let start = rest.trim_start_matches(' ');
        let name = &start[..start.find(|c| !is_name_char(c)).unwrap_or(start.len())];
        *rest = start[name.len()..].trim_start_matches(' ');
        if name.is_empty() || depth > MAX_NESTING {
            return Err(SubstitutionError::Malformed);
        }
        let operator = OPERATORS
            .into_iter()
            .find(|operator| eat(rest, operator))
            .unwrap_or_default();
        let missing_before = self.missing.len();
        let has_default = matches!(operator, ":=" | ":-" | "=") && !rest.starts_with('}');
        let replaces = operator.starts_with('/');
        let argument = self.text(rest, if replaces { &['/', '}'] } else { &['}'] }, depth)?;

        let replacement = if eat(rest, "/") {
            self.text(rest, &['}'], depth)?
        } else {
            String::new()
        };
        eat(rest, "}");

        let given = self.variables.get(name);
        if has_default {
            self.optional.insert(name);
        } else if given.is_none() && !self.optional.contains(name) {
            self.missing.push(name);
        }
        let value = given.unwrap_or_default();
        let result = match operator {
            ":=" | ":-" | "=" if value.is_empty() => argument,
            ":=" | ":-" | "=" => {
                // Variables inside a default are required only when the default is used.
                self.missing.truncate(missing_before);
                value.to_owned()
            }
            "%" | "%%" | "#" | "##" => trim(value, operator, &argument).to_owned(),
            "/" => value.replacen(&argument, &replacement, 1),
            "//" => {
                // Nested replacements multiply the size, so check it before allocating.
                let count = value.matches(&argument).count();
                bounded(count.saturating_mul(replacement.len()))?;
                value.replace(&argument, &replacement)
            }
            _ if !argument.is_empty() => return Err(SubstitutionError::Malformed),
            _ => change_case(value, operator),
        };
        bounded(result.len()).map(|()| result)
    }
}

fn bounded(bytes: usize) -> Result<(), SubstitutionError> {
    (bytes <= MAX_VALUE_BYTES)
        .then_some(())
        .ok_or(SubstitutionError::TooLarge)
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn eat(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix)
        .map(|after| *rest = after)
        .is_some()
}

/// Removes the shortest (`%`, `#`) or longest (`%%`, `##`) suffix or prefix that matches a pattern.
fn trim<'a>(value: &'a str, operator: &str, pattern: &str) -> &'a str {
    let cuts = (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let mut rests = cuts.filter_map(|(head, tail)| match operator {
        "#" | "##" => matches_glob(pattern, head).then_some(tail),
        _ => matches_glob(pattern, tail).then_some(head),
    });
    match operator {
        "#" | "%%" => rests.next().unwrap_or(value),
        _ => rests.next_back().unwrap_or(value),
    }
}

/// Whether `text` matches a pattern in which `*` matches any text.
fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((head, pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = text.strip_prefix(head).and_then(|t| t.strip_suffix(tail));
    let mut parts = middle.split('*');
    let rest = inner.and_then(|text| parts.try_fold(text, |t, part| Some(t.split_once(part)?.1)));
    rest.is_some()
}

fn change_case(value: &str, operator: &str) -> String {
    let (first, others) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    match operator {
        "^^" => value.to_uppercase(),
        ",," => value.to_lowercase(),
        "^" => first.to_uppercase() + others,
        "," => first.to_lowercase() + others,
        _ => value.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str) -> Result<Filled, Problems> {
        let variables = [
            ("NAME", "Fern"),
            ("EMPTY", ""),
            ("V", "v1.34.3"),
            ("TWO", "a\nb"),
            ("RAW", "${NAME}"),
        ];
        Variables::from_iter(variables).fill("f", text)
    }

    #[test]
    fn clusterctls_forms_are_filled() {
        for (text, expected) in [
            ("${NAME}-${ NAME }", "Fern-Fern"),
            (
                "${X:=a} ${Y=b} ${Z:-c/d} ${EMPTY:=e} ${NAME:=f}",
                "a b c/d e Fern",
            ),
            (r#"${X:=""}"#, r#""""#),
            ("${X:=${Y:=${NAME}-rg}}", "Fern-rg"),
            ("${NAME:=${UNUSED}}", "Fern"),
            ("[${X:=${EMPTY}}]", "[]"),
            (
                "${V%.*} ${V%%.*} ${V#v} ${V##*.} ${V%x}",
                "v1.34 v1 1.34.3 3 v1.34.3",
            ),
            ("${V/./-} ${V//./-} ${V//.}", "v1-34.3 v1-34-3 v1343"),
            (
                "${NAME^^} ${NAME,,} ${NAME,} ${V^}",
                "FERN fern fern V1.34.3",
            ),
            ("$NAME $(date) $${NAME} $", "$NAME $(date) ${NAME} $"),
            ("${X:=a}[${X}]${EMPTY}", "a[]"),
            ("${RAW}", "${NAME}"),
            ("  # set ${X} or ${", "  # set ${X} or ${"),
        ] {
            assert_eq!(fill(text).unwrap().text, expected, "{text}");
        }
    }

    #[test]
    fn all_missing_variables_are_named_once_each() {
        let problems = fill("${A} ${B:=}\n${A}\n${X:=${C}}\n${D%.*}")
            .err()
            .unwrap();
        let found: Vec<_> = problems.0.iter().map(Problem::headline).collect();
        assert_eq!(
            found,
            [
                "f:1: variable A is not set",
                "f:1: variable B is not set",
                "f:3: variable C is not set",
                "f:4: variable D is not set",
            ]
        );
    }

    #[test]
    fn unknown_forms_are_refused() {
        for text in [
            "${NAME",
            "${}",
            "${NAME:1:2}",
            "${a.b}",
            "${é}",
            &"${A:=".repeat(10_000),
        ] {
            let problems = fill(text).err().unwrap();
            assert!(problems.0[0].fault.problem.contains("known form"), "{text}");
        }
    }

    #[test]
    fn replacements_that_multiply_are_refused() {
        let nested = |depth| format!("{}x{}", "${V///".repeat(depth), "}".repeat(depth));
        assert_eq!(fill(&nested(1)).unwrap().text, "xvx1x.x3x4x.x3x");
        let problems = fill(&nested(MAX_NESTING)).err().unwrap();
        assert_eq!(
            problems.0[0].headline(),
            "f:1: a ${...} here gives more than 3 MiB"
        );
    }

    #[test]
    fn lines_keep_their_number_after_a_value_of_several_lines() {
        let filled = fill("${TWO}\nnext\n").unwrap();
        assert_eq!([1, 2, 3].map(|line| filled.origin(line)), [1, 1, 2]);
    }
}
