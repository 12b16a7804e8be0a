//! `KEY=value` files, whether written for a shell or for a dotenv loader.

use super::files::Source;
use super::variables::is_name_char;
use super::{Problem, Problems, Variables};

/// A problem and its remedy.
type SyntaxError = (&'static str, &'static str);

pub(super) fn load(source: &Source, variables: &mut Variables) -> Result<(), Problems> {
    let mut problems = Vec::new();
    let mut lines = (1..).zip(source.text.lines());
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let here =
            |problem: &str, remedy: &str| Problem::new(&source.name, Some(number), problem, remedy);
        match assignment(line, &mut lines.by_ref().map(|(_, line)| line)) {
            Ok((name, text)) => match variables.fill(&source.name, &text) {
                Ok(filled) => variables.set(name, filled.text),
                Err(Problems(found)) => {
                    let faults = found.iter().map(|problem| &problem.fault);
                    problems.extend(faults.map(|fault| here(&fault.problem, &fault.remedy)));
                }
            },
            Err((problem, remedy)) => problems.push(here(problem, remedy)),
        }
    }
    Problems(problems).or(())
}

/// The name, and the value with its variables still to be filled in. A literal `$` is doubled.
fn assignment<'a>(
    line: &'a str,
    more: &mut impl Iterator<Item = &'a str>,
) -> Result<(&'a str, String), SyntaxError> {
    let line = line
        .strip_prefix("export")
        .filter(|rest| rest.starts_with([' ', '\t']))
        .unwrap_or(line);
    let (name, written) = line
        .split_once('=')
        .map(|(name, value)| (name.trim(), value))
        .filter(|(name, _)| !name.is_empty() && name.chars().all(is_name_char))
        .ok_or((
            "this line sets no variable",
            "write it as NAME=value, or start it with #",
        ))?;
    let text = match written.trim_start().split_at_checked(1) {
        Some(("'", rest)) => quoted('\'', rest, more)?.replace('$', "$$"),
        Some(("\"", rest)) => unescaped(&quoted('"', rest, more)?, true)?,
        _ => {
            let comments = [" #", "\t#"].iter().filter_map(|mark| written.find(mark));
            let end = comments.min().unwrap_or(written.len());
            unescaped(written[..end].trim(), false)?
        }
    };
    Ok((name, text))
}

/// Reads the escapes and dollar signs of a value outside single quotes.
fn unescaped(mut rest: &str, is_quoted: bool) -> Result<String, SyntaxError> {
    let mut text = String::new();
    while let Some(first) = rest.chars().next() {
        let (length, meaning) = match rest.as_bytes() {
            [b'$', b'(', ..] => {
                let remedy = "write the value itself, in single quotes if it holds a $";
                return Err(("commands in $(...) are not run", remedy));
            }
            [b'$', b'$', b'{', ..] => (3, "$${"),
            [b'$', b'{', ..] => (2, "${"),
            [b'$', ..] => (1, "$$"),
            [b'\\', b'$', ..] => (2, if is_quoted { "$$" } else { "\\$$" }),
            [b'\\', b'"' | b'\\' | b'`', ..] if is_quoted => (2, &rest[1..2]),
            _ => (first.len_utf8(), &rest[..first.len_utf8()]),
        };
        text.push_str(meaning);
        rest = &rest[length..];
    }
    Ok(text)
}

/// The text as written up to the closing `quote`, which may be on a later line.
fn quoted<'a>(
    quote: char,
    first: &'a str,
    more: &mut impl Iterator<Item = &'a str>,
) -> Result<String, SyntaxError> {
    let mut value = String::new();
    for line in std::iter::once(first).chain(more) {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            if c == quote {
                let after = chars.as_str().trim_start_matches([' ', '\t', ';']);
                if after.is_empty() || after.starts_with('#') {
                    return Ok(value);
                }
                let remedy = "put the whole value inside the quotes";
                return Err(("text follows the closing quote", remedy));
            }
            value.push(c);
            if c == '\\' && quote == '"' {
                value.extend(chars.next());
            }
        }
        value.push('\n');
    }
    Err(("the quote on this line is never closed", "close it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(text: &str) -> Result<Variables, Problems> {
        let mut variables = Variables::from_iter([("A", "old"), ("NAME", "fern")]);
        load(&Source::new("f", text), &mut variables).map(|()| variables)
    }

    #[test]
    fn values_are_read_as_a_shell_reads_them() {
        for (text, expected) in [
            ("A=b", "b"),
            ("# note\n\n  export A = b c  # why", "b c"),
            ("A=", ""),
            ("A= # unset", ""),
            ("A=x#y=$$z", "x#y=$$z"),
            ("A=é", "é"),
            (
                r#"A="say \"hi\" # \$(x) \n" # note"#,
                r#"say "hi" # $(x) \n"#,
            ),
            (r"A='${NAME} \'", r"${NAME} \"),
            (r#"export A="${NAME}-rg""#, "fern-rg"),
            (r#"A="\${NAME} $$ ${NAME}""#, "${NAME} $$ fern"),
            (r#"A="\\${NAME}""#, r"\fern"),
            ("A=pa$$word # not ${NAME}", "pa$$word"),
            ("A=$${NAME}", "${NAME}"),
            ("A=\"one\n${NAME}\"", "one\nfern"),
            ("A=\"one\ntwo\"\nB=1", "one\ntwo"),
        ] {
            assert_eq!(loaded(text).unwrap().get("A"), Some(expected), "{text}");
        }
    }

    #[test]
    fn bad_lines_are_named_without_their_content() {
        let problems = loaded("hunter2\nA=$(cat hunter2)\nB=${GONE}\nC=\"hunter2")
            .err()
            .unwrap();
        let lines: Vec<_> = problems
            .0
            .iter()
            .filter_map(|problem| problem.line)
            .collect();
        assert_eq!(lines, [1, 2, 3, 4]);
        assert!(!problems.to_string().contains("hunter2"));
    }
}
