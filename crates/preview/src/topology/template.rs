//! Renders the Go templates of a ClusterClass with `gotmpl`, within limits on time and memory.

use std::fmt;

use gotmpl::parse::{CommandNode, Expr, ListNode, Node, Parser};
use gotmpl::{Template, TemplateError, Value};

use super::functions;

/// The size limit for the output, and for the result of each function.
pub(super) const MAX_BYTES: usize = 1 << 20;
/// The limit for all `range` loops of a template together.
const MAX_ITERATIONS: u64 = 10_000;
/// The parser recurses once for each `else if`, and its own depth limit does not count those.
const MAX_ELSE_IF: usize = 32;
/// Appended to a template, so that [`parse`] can detect an unclosed block.
const END_MARKER: char = '\0';
/// The function that rejects a missing value. No template can spell this name.
const REQUIRE: &str = "(require)";

pub(super) fn render(source: &str, values: &serde_json::Value) -> Result<String, String> {
    execute(source, values).map_err(|error| match error {
        TemplateError::Exec(message) => message,
        TemplateError::UndefinedFunction(name) => {
            format!("this call of {name} is not supported here")
        }
        TemplateError::UndefinedVariable(name) => format!("{name} is not defined"),
        TemplateError::RangeIterLimit | TemplateError::Write => "it gives too much text".to_owned(),
        other => other.to_string(),
    })
}

fn execute(source: &str, values: &serde_json::Value) -> gotmpl::Result<String> {
    let mut tree = parse(source)?;
    add_checks(&mut tree, source)?;

    let mut template = Template::new("")
        .max_range_iters(MAX_ITERATIONS)
        .func(REQUIRE, require);
    for name in functions::NAMES.split_whitespace() {
        template = template.func(name, |arguments| functions::call(name, arguments));
    }
    let mut output = LimitedOutput::default();
    let template = template.add_parse_tree("", tree);
    template.execute_template_fmt(&mut output, "", &gotmpl::to_value(values)?)?;
    Ok(output.0)
}

fn parse(source: &str) -> gotmpl::Result<ListNode> {
    let words = ["if", "with", "/*"];
    let is_chained = |rest: &&str| words.iter().any(|word| rest.trim_start().starts_with(word));
    if source.split("else").skip(1).filter(is_chained).count() > MAX_ELSE_IF {
        let problem = format!("it has more than {MAX_ELSE_IF} else-if branches");
        return Err(failure(problem));
    }
    // Lexical errors come first, so that none of them names the marker.
    Parser::new(source, "{{", "}}")?;
    // Unlike Go's, this parser accepts a block without an `end`. Such a block would swallow the marker.
    let marked = format!("{source}{END_MARKER}");
    let (mut tree, _named_templates) = Parser::new(&marked, "{{", "}}")?.parse()?;
    if let Some(Node::Text(last)) = tree.nodes.last_mut()
        && let Some(text) = last.text.strip_suffix(END_MARKER)
    {
        last.text = text.into();
        return Ok(tree);
    }
    Err(failure(
        "a block has no end, or an end or else has no block",
    ))
}

fn failure(message: impl Into<String>) -> TemplateError {
    TemplateError::Exec(message.into())
}

/// Pipes each printed value through [`require`]. Go would print `<no value>` for a missing one, but
/// the real cluster may well have it (its UID, for example), so the result would be wrong.
///
/// Also rejects calls of named templates, which could recurse.
fn add_checks(list: &mut ListNode, source: &str) -> gotmpl::Result<()> {
    for node in &mut list.nodes {
        match node {
            Node::Action(action) if action.pipe.decl.is_empty() => {
                let pos = action.pipe.pos;
                let rest = source.get(pos.offset..).unwrap_or_default();
                let written = rest.split_once("}}").unwrap_or_default().0;
                let written = written.trim_end_matches('-').trim();
                let args = vec![
                    Expr::Identifier(pos, REQUIRE.into()),
                    Expr::String(pos, written.into()),
                ];
                action.pipe.commands.push(CommandNode { pos, args });
            }
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                for body in std::iter::once(&mut branch.body).chain(&mut branch.else_body) {
                    add_checks(body, source)?;
                }
            }
            Node::List(list) => add_checks(list, source)?,
            Node::Template(_) => return Err(failure("named templates are not supported here")),
            _ => {}
        }
    }
    Ok(())
}

/// Takes the text of an expression and its value, and returns the value unless it is missing.
fn require(arguments: &[Value]) -> gotmpl::Result<Value> {
    match arguments {
        [written, Value::Nil] => Err(failure(format!("{written} has no value"))),
        _ => Ok(arguments.last().cloned().unwrap_or(Value::Nil)),
    }
}

#[derive(Default)]
struct LimitedOutput(String);

impl fmt::Write for LimitedOutput {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rendered(source: &str) -> Result<String, String> {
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
                "{{ eq .unset `a` }} {{ lt 1 .n }}{{ indent .n (toJson .tags) }}",
                "false true  {\"a\":\"y\",\"b\":\"x\"}",
            ),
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
        let chain = format!("{{{{ if 0 }}}}{}", "{{ else if 0 }}".repeat(100_000));
        let blocks = "{{ if 1 }}".repeat(10_000);
        let vast = format!(
            "{}{}",
            "{{ range $.zones }}".repeat(30),
            "{{ end }}".repeat(30)
        );
        for (source, expected) in [
            ("{{ .unset }}", ".unset has no value"),
            ("{{ sha1sum .name }}", "sha1sum"),
            ("{{ if .n }}", "a block has no end"),
            ("{{ range .n }}{{ if .n }}{{ end }}", "a block has no end"),
            ("{{ end }}", "has no block"),
            ("{{ .name", "unclosed action"),
            ("{{ $x }}", "$x is not defined"),
            (&deep, "nesting depth"),
            (&vast, "too much text"),
            (&chain, "else-if branches"),
            (&blocks, "nesting depth"),
            (
                "é{{ if .n }}{{- .tags.c -}}{{ end }}",
                ".tags.c has no value",
            ),
            ("{{ printf `%s` .unset }}", "printf is not supported"),
            (
                "{{ range 9999 }}{{ indent 200 `` }}{{ end }}",
                "too much text",
            ),
            (
                "{{ $x := `a` }}{{ range 99 }}{{ $x = printf `%s%s` $x $x }}{{ end }}",
                "too much text",
            ),
            (
                "{{ $x := `a` }}{{ range 99 }}{{ $x = print $x $x }}{{ end }}",
                "print is not supported",
            ),
            (
                "{{ $x := 1 }}{{ range 9999 }}{{ $x = list $x }}{{ end }}",
                "list is not supported",
            ),
            (
                "{{ define `a` }}x{{ end }}{{ template `a` }}",
                "named templates",
            ),
            ("{{ template `` }}", "named templates"),
        ] {
            let error = rendered(source).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
