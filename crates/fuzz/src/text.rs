//! Fuzzes the readers of variables, env files and YAML.

use std::io::Write;

use serde_json::Value;

use crate::SECRET;
use crate::input::Input;
use crate::manifests::{Manifests, Problems, Variables, yaml_text};

#[rustfmt::skip]
const SHELL: &[&str] = &[
    "${", "}", "${A}", "${SECRET}", "${LONG}", "${A", "${SECRET", "${LONG", "${UNSET", "${LONG//x/", "$", "$$", "$(",
    ":=", ":-", "%", "%%", "#", "##", "^^", ",,", "/", "//", "*", "x", "é", "İ", " ", "\n", "\u{1b}", "\u{9b}",
    "A=", "export A=", "\"", "'", "\\", " #",
];

#[rustfmt::skip]
const YAML: &[&str] = &[
    "\n", "\n  ", "\n---\napiVersion: v1\nkind: K\n", "\nmetadata:", "\nitems:", "kind: List", "name: ", "labels: ",
    "a: ", "b: ", "<<: ", "? ", "- ", "[", "]", "{", "}", ", ", "&x ", "*x ", "!!str ", "!!int ", "|\n  ", "\"", "'",
    "\\", " #", "no", "~", "0644", "0x", "1e3", "-", ".", "_", "9223372036854775808", "é", "\u{85}", "\u{2028}",
    "\u{feff}", "\"\\e\"", "$$", "${A}",
];

fn known() -> Variables {
    Variables::from_iter([
        ("A", "v1.é\n${B}"),
        ("SECRET", SECRET),
        ("LONG", &"x".repeat(300)),
    ])
}

/// Asserts that each problem is one line, without control characters or secrets, that points into
/// `text`.
fn assert_presentable(problems: &Problems, text: &str) {
    assert!(!problems.0.is_empty(), "{text:?}");
    let lines = 1..=text.split(['\n', '\r']).count();
    for problem in &problems.0 {
        let said = problem.to_string();
        assert!(
            !said.contains(char::is_control) && !said.contains(SECRET),
            "{text:?}: {said:?}"
        );
        assert!(
            problem.line.is_none_or(|line| lines.contains(&line)),
            "{text:?}: {said}"
        );
    }
}

pub(crate) fn variables(input: &mut Input) {
    let text = input.text(SHELL);
    match known().fill("f", &text) {
        Ok(filled) => {
            let most = text.len() + text.matches("${").count() * (3 << 20);
            assert!(filled.text.len() <= most, "{text:?}");
            let origins =
                Vec::from_iter((1..=filled.text.lines().count()).map(|n| filled.origin(n)));
            let lines = 1..=text.lines().count();
            assert!(
                origins.is_sorted() && origins.iter().all(|n| lines.contains(n)),
                "{text:?}"
            );
        }
        Err(problems) => assert_presentable(&problems, &text),
    }

    let escaped = known().fill("f", &text.replace('$', "$$"));
    assert_eq!(escaped.unwrap().text, text, "$$ is a dollar sign");
    let inserted = Variables::from_iter([("V", &text)]).fill("f", "<${V}>");
    assert_eq!(
        inserted.unwrap().text,
        format!("<{text}>"),
        "a value is not filled again"
    );
}

pub(crate) fn env_file(input: &mut Input) {
    let load = |text: &str| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let mut variables = known();
        variables.load(file.path()).map(|()| variables)
    };
    let text = input.text(SHELL);
    // A file that starts with NUL is rejected as UTF-16, so start with a comment.
    let whole = format!("# \n{text}");
    if let Err(problems) = load(&whole) {
        assert_presentable(&problems, &whole);
    }

    // A quoted value must be read back as a shell would read it.
    let value = text.replace('\r', "");
    let escape = |text: String, special| text.replace(special, &format!("\\{special}"));
    let escaped = ['\\', '"', '$', '`']
        .into_iter()
        .fold(value.clone(), escape);
    let no_quotes = value.replace('\'', "");
    let with_secret = format!("{value}{SECRET}");
    for (line, expected) in [
        (format!("V=\"{escaped}\" # not ${{SECRET}}"), value),
        (format!("V=\"{escaped}${{SECRET}}\""), with_secret),
        (format!("V='{no_quotes}'"), no_quotes),
    ] {
        let loaded = load(&line).unwrap_or_else(|problems| panic!("{line:?}: {problems}"));
        assert_eq!(loaded.get("V"), Some(&*expected), "{line:?}");
    }
}

pub(crate) fn yaml(input: &mut Input) {
    let read = |text: &str| Manifests::parse("f", text, known());
    let body = input.text(YAML);
    let text = format!("apiVersion: v1\nkind: K\n{body}");
    let manifests = read(&text).inspect_err(|problems| assert_presentable(problems, &text));
    let documents = manifests.iter().flat_map(|manifests| &manifests.documents);

    let quoting = serde_json::json!({"apiVersion": "v1", "kind": "K", "data": {&body: body}});
    for object in documents.map(|found| &found.object).chain([&quoting]) {
        let written = written(object);
        let again = read(&written).unwrap_or_else(|problems| panic!("{written:?}: {problems}"));
        let objects = Vec::from_iter(again.documents.iter().map(|found| &found.object));
        assert_eq!(objects, [object], "{written:?}");
    }
}

/// YAML in flow style, with each text as the command writes it.
fn written(value: &Value) -> String {
    match value {
        Value::String(text) => yaml_text(text),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(written)).join(", "))
        }
        Value::Object(members) => {
            // Without the `?`, YAML limits the length of a key.
            let member =
                |(key, value): (&String, _)| format!("? {} : {}", yaml_text(key), written(value));
            let members = Vec::from_iter(members.iter().map(member));
            format!("{{{}}}", members.join(", "))
        }
        scalar => scalar.to_string(),
    }
}
