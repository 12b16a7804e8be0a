//! The part of Go's templates that patches use: values, pipelines, variables, `if`, `with` and
//! `range`. Whatever lies outside it is an error, never a guess.

use std::iter::Peekable;
use std::vec::IntoIter;

use serde_json::Value;

use super::functions::{self, is_true, printed};

/// Blocks and brackets are evaluated by recursion, and ranges multiply the work.
const MAX_DEPTH: usize = 32;
const MAX_STEPS: usize = 100_000;
pub(super) const MAX_BYTES: usize = 1 << 20;

type Outcome<T> = Result<T, String>;

enum Piece<'a> {
    Text(&'a str),
    /// The words between `{{` and `}}`.
    Action(Vec<&'a str>),
    Block {
        keyword: &'a str,
        head: Vec<&'a str>,
        body: Vec<Self>,
        otherwise: Vec<Self>,
    },
}

pub(super) fn render(source: &str, values: &Value) -> Outcome<String> {
    let (pieces, end) = nest(&mut scan(source)?.into_iter(), 0)?;
    if let Some(words) = end {
        return Err(format!("{{{{ {} }}}} ends no block", words.join(" ")));
    }
    let mut run = Run {
        variables: vec![("$", values.clone())],
        out: String::new(),
        steps: 0,
    };
    run.pieces(&pieces, values)?;
    Ok(run.out)
}

fn scan(mut rest: &str) -> Outcome<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some((text, action)) = rest.split_once("{{") {
        let trimmed = action
            .strip_prefix('-')
            .filter(|a| a.starts_with(char::is_whitespace));
        pieces.push(Piece::Text(trimmed.map_or(text, |_| text.trim_end())));
        rest = trimmed.unwrap_or(action).trim_start();
        if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or("a comment has no end")?.1;
        }
        let mut words = Vec::new();
        rest = loop {
            rest = rest.trim_start();
            match (rest.strip_prefix("-}}"), rest.strip_prefix("}}")) {
                (Some(after), _) => break after.trim_start(),
                (_, Some(after)) => break after,
                _ => {}
            }
            let (word, after) = rest.split_at(word_length(rest).ok_or("a {{ has no end")?);
            // `(x).y` would otherwise read as two arguments.
            if word == ")" && after.starts_with('.') {
                return Err("a field of a bracket is not supported here".to_owned());
            }
            words.push(word);
            rest = after;
        };
        pieces.extend((!words.is_empty()).then_some(Piece::Action(words)));
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

fn word_length(text: &str) -> Option<usize> {
    let mut letters = text.char_indices();
    match letters.next()?.1 {
        '(' | ')' | '|' | ',' | '=' => Some(1),
        ':' if text.starts_with(":=") => Some(2),
        quote @ ('"' | '`') => loop {
            match letters.next()? {
                (at, letter) if letter == quote => return Some(at + 1),
                (_, '\\') if quote == '"' => drop(letters.next()),
                _ => {}
            }
        },
        _ => letters
            .find(|(_, c)| c.is_whitespace() || "()|,:=}".contains(*c))
            .map(|(at, _)| at),
    }
}

/// The pieces up to an `else` or an `end`, and the words of that.
fn nest<'a>(
    flat: &mut IntoIter<Piece<'a>>,
    depth: usize,
) -> Outcome<(Vec<Piece<'a>>, Option<Vec<&'a str>>)> {
    let mut pieces = Vec::new();
    while let Some(piece) = flat.next() {
        pieces.push(match piece {
            Piece::Action(words) => match words[..] {
                ["else" | "end", ..] => return Ok((pieces, Some(words))),
                ["if" | "range" | "with", ..] => block(&words, flat, depth + 1)?,
                _ => Piece::Action(words),
            },
            text => text,
        });
    }
    Ok((pieces, None))
}

fn block<'a>(
    words: &[&'a str],
    flat: &mut IntoIter<Piece<'a>>,
    depth: usize,
) -> Outcome<Piece<'a>> {
    let (keyword, unended) = (words[0], || format!("{} has no end", words[0]));
    if depth > MAX_DEPTH {
        return Err("its blocks nest too deeply".to_owned());
    }
    let (body, end) = nest(flat, depth)?;
    let otherwise = match &end.ok_or_else(unended)?[..] {
        ["end"] => Vec::new(),
        ["else", next @ ..] if matches!(next, ["if" | "with", ..]) => {
            vec![block(next, flat, depth + 1)?]
        }
        ["else"] => match nest(flat, depth)? {
            (otherwise, Some(end)) if end == ["end"] => otherwise,
            _ => return Err(unended()),
        },
        _ => return Err(unended()),
    };
    Ok(Piece::Block {
        keyword,
        head: words[1..].to_vec(),
        body,
        otherwise,
    })
}

struct Run<'a> {
    /// Those in scope, the innermost last.
    variables: Vec<(&'a str, Value)>,
    out: String,
    steps: usize,
}

type Words<'w, 'a> = Peekable<std::iter::Copied<std::slice::Iter<'w, &'a str>>>;

impl<'a> Run<'a> {
    fn pieces(&mut self, pieces: &[Piece<'a>], dot: &Value) -> Outcome<()> {
        for piece in pieces {
            self.steps += 1;
            if self.steps > MAX_STEPS || self.out.len() > MAX_BYTES {
                return Err("it gives too much text".to_owned());
            }
            match piece {
                Piece::Text(text) => self.out.push_str(text),
                Piece::Action(words) => self.action(words, dot)?,
                Piece::Block {
                    keyword,
                    head,
                    body,
                    otherwise,
                } => {
                    let scope = self.variables.len();
                    if !self.block(keyword, head, body, dot)? {
                        self.pieces(otherwise, dot)?;
                    }
                    self.variables.truncate(scope);
                }
            }
        }
        Ok(())
    }

    fn action(&mut self, words: &[&'a str], dot: &Value) -> Outcome<()> {
        match words {
            [name, ":=", rest @ ..] => self.variables.push((name, self.value(rest, dot)?)),
            [name, "=", rest @ ..] => {
                let value = self.value(rest, dot)?;
                let known = self.variables.iter_mut().rfind(|(known, _)| known == name);
                known.ok_or(format!("{name} is not defined"))?.1 = value;
            }
            _ => match self.value(words, dot)? {
                Value::Null => return Err(format!("{} has no value", words.join(" "))),
                value => self.out.push_str(&printed(&value)),
            },
        }
        Ok(())
    }

    /// Tells whether the body was run.
    fn block(
        &mut self,
        keyword: &str,
        head: &[&'a str],
        body: &[Piece<'a>],
        dot: &Value,
    ) -> Outcome<bool> {
        let (key_name, name, head) = match head {
            [key, ",", name, ":=", rest @ ..] => (*key, *name, rest),
            [name, ":=", rest @ ..] => ("", *name, rest),
            _ => ("", "", head),
        };
        let rounds: Vec<(Value, Value)> = match (keyword, self.value(head, dot)?) {
            (_, value) if !is_true(&value) => return Ok(false),
            ("range", Value::Array(items)) => (0..).map(Value::from).zip(items).collect(),
            ("range", Value::Object(fields)) => {
                fields.into_iter().map(|(k, v)| (k.into(), v)).collect()
            }
            ("range", _) => return Err("range needs a list or a map".to_owned()),
            (_, value) => vec![(Value::Null, value)],
        };
        let scope = self.variables.len();
        for (key, value) in rounds {
            self.variables
                .extend([(key_name, key), (name, value.clone())]);
            self.pieces(body, if keyword == "if" { dot } else { &value })?;
            self.variables.truncate(scope);
        }
        Ok(true)
    }

    fn value(&self, words: &[&'a str], dot: &Value) -> Outcome<Value> {
        let mut words = words.iter().copied().peekable();
        let value = self.pipeline(&mut words, dot, 0)?;
        words
            .next()
            .map_or(Ok(value), |word| Err(format!("{word} is out of place")))
    }

    fn pipeline(&self, words: &mut Words<'_, 'a>, dot: &Value, depth: usize) -> Outcome<Value> {
        let mut piped = None;
        loop {
            let is_name = |word: &&str| {
                word.starts_with(char::is_alphabetic) && !matches!(*word, "true" | "false" | "nil")
            };
            let function = words.next_if(is_name);
            let mut arguments = Vec::new();
            while let Some(word) = words.next_if(|word| !matches!(*word, "|" | ")")) {
                arguments.push(self.operand(word, words, dot, depth)?);
            }
            arguments.extend(piped);
            let value = match function {
                Some(name) => functions::call(name, &arguments)?,
                None if arguments.len() == 1 => arguments.remove(0),
                None => return Err("an expression is incomplete".to_owned()),
            };
            if words.next_if_eq(&"|").is_none() {
                return Ok(value);
            }
            piped = Some(value);
        }
    }

    fn operand(
        &self,
        word: &str,
        words: &mut Words<'_, 'a>,
        dot: &Value,
        depth: usize,
    ) -> Outcome<Value> {
        if word == "(" && depth < MAX_DEPTH {
            let value = self.pipeline(words, dot, depth + 1)?;
            return words
                .next_if_eq(&")")
                .map(|_| value)
                .ok_or("a ( has no end".to_owned());
        }
        if let Some(raw) = word
            .strip_prefix('`')
            .and_then(|word| word.strip_suffix('`'))
        {
            return Ok(raw.into());
        }
        if !word.starts_with(['.', '$']) {
            let literal = if word == "nil" { "null" } else { word };
            return serde_json::from_str(literal)
                .map_err(|_| format!("{word} is not supported here"));
        }
        let mut keys = word.split('.');
        let root = match keys.next().unwrap_or_default() {
            "" => dot,
            name => {
                let known = self.variables.iter().rfind(|(known, _)| *known == name);
                &known.ok_or(format!("{name} is not defined"))?.1
            }
        };
        let keys = keys.filter(|key| !key.is_empty());
        Ok(keys.fold(root, |value, key| &value[key]).clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rendered(source: &str) -> Outcome<String> {
        let values = json!({"name": "fern", "n": 2, "zones": ["1", "2"], "tags": {"b": "x", "a": "y"}, "off": false});
        render(source, &values)
    }

    #[test]
    fn templates_give_what_go_gives() {
        for (source, expected) in [
            ("a {{ .name }}-{{.n}} }}", "a fern-2 }}"),
            ("a \n{{- .n -}}\n b{{/* }} */}}", "a2b"),
            (
                "{{ if .off }}a{{ else if eq .n 1 2 }}b{{ else }}c{{ end }}",
                "b",
            ),
            ("{{ if and .name (not .unset.deeper) }}true{{end}}", "true"),
            (
                "{{ range $i, $z := .zones }}{{ if $i }},{{ end }}{{ $.name }}{{ . }}{{ end }}",
                "fern1,fern2",
            ),
            (
                "{{ range $k, $v := .tags }}{{ $k }}={{ $v | quote }};{{ end }}",
                "a=\"y\";b=\"x\";",
            ),
            (
                "{{ with .unset }}a{{ else }}{{ .unset | default \"}}\" | upper }}{{ end }}",
                "}}",
            ),
            (
                "{{ $x := 1 }}{{ with .tags }}{{ $x = .a }}{{ end }}{{ $x }}",
                "y",
            ),
            (
                "{{ printf \"%s-%d\" (trimPrefix \"f\" .name) .n }}",
                "ern-2",
            ),
            (
                "{{ .zones }} {{ toJson .zones }} {{ index .zones 1 }} {{ join `+` .zones }}",
                "[1 2] [\"1\",\"2\"] 2 1+2",
            ),
        ] {
            assert_eq!(rendered(source).as_deref(), Ok(expected), "{source}");
        }
    }

    #[test]
    fn what_is_not_understood_is_an_error() {
        let deep = format!("{{{{ {}1 }}}}", "(".repeat(10_000));
        let vast = format!(
            "{}{}",
            "{{ range $.zones }}".repeat(30),
            "{{ end }}".repeat(30)
        );
        for (source, expected) in [
            ("{{ .unset }}", ".unset has no value"),
            ("{{ sha1sum .name }}", "sha1sum"),
            ("{{ if .n }}", "if has no end"),
            ("{{ end }}", "ends no block"),
            ("{{ .name", "has no end"),
            ("{{ $x }}", "$x is not defined"),
            (&deep, "not supported"),
            (&vast, "too much text"),
        ] {
            let error = rendered(source).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
