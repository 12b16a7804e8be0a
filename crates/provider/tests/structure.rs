//! Checks the layering that the compiler does not: no import cycles, and no I/O below the planners.

#![expect(clippy::unwrap_used, reason = "test code")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

/// The source of each file, by the path of its module.
type Sources = BTreeMap<Vec<String>, String>;
/// The modules that each module uses.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// Stands for the items of the parent module itself.
const PARENT: &str = "(parent)";

#[test]
fn modules_have_no_import_cycle() {
    let mut sources = Sources::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    read_sources(&root, &[], &mut sources);
    for (parent, user, used) in [
        (&[][..], "controllers", "execute"),
        (&["execute"], "direct", "engine"),
        (&["controllers"], "aks", "infra"),
    ] {
        let graph = imports(&sources, parent);
        assert!(graph[user].contains(used), "{graph:?} is incomplete");
        assert_eq!(cycle(&graph), None, "a cycle in crate::{parent:?}");
    }
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    let cycle_with = |b: &str| {
        let sources = Sources::from([
            (vec![], "mod a; mod b; pub use a::Exported;".to_owned()),
            (vec!["a".to_owned()], "use crate::b::Item;".to_owned()),
            (vec!["b".to_owned()], b.to_owned()),
        ]);
        cycle(&imports(&sources, &[]))
    };
    for source in [
        "use crate::a;",
        "use super::a::Item;",
        "use crate::{b::{X, Y as Z}, a::{self}};",
        "use crate::Exported;",
        "fn f() { g('\"'); crate::a::f::<u8>() }",
        "mod inner { use super::super::a; }",
        "mod inner { fn f() {} } use super::a;",
    ] {
        assert_eq!(cycle_with(source).unwrap(), "a -> b -> a", "{source}");
    }
    for source in [
        "// use crate::a;",
        r#"const TEXT: &str = "\" crate::a";"#,
        r##"const TEXT: &str = r#"" crate::a"#;"##,
        "mod inner { use super::a; }",
        "use other::a::Item;",
    ] {
        assert_eq!(cycle_with(source), None, "{source}");
    }
}

#[test]
fn the_planners_depend_on_no_http_client() {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--package=capz-plan", "--edges=normal"])
        .args(["--prefix=none", "--offline", "--locked"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    let tree = String::from_utf8(output.stdout).unwrap();
    let packages = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
    assert!(packages.contains("capz-api"), "{tree}");
    for name in ["reqwest", "hyper", "kube-client", "tokio"] {
        assert!(
            !packages.contains(name),
            "capz-plan depends on {name}; see `cargo tree -p capz-plan -e normal -i {name}`"
        );
    }
}

fn read_sources(folder: &Path, module: &[String], sources: &mut Sources) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let mut module = module.to_vec();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if !matches!(name, "lib" | "mod") {
            module.push(name.to_owned());
        }
        if path.is_dir() {
            read_sources(&path, &module, sources);
        } else if path.extension().is_some_and(|it| it == "rs") {
            sources.insert(module, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// Which children of `parent` use which. A name that `parent` imports counts as its origin.
fn imports(sources: &Sources, parent: &[&str]) -> Graph {
    let parent = Vec::from_iter(parent.iter().map(|name| (*name).to_owned()));
    let child_of = |path: &[String]| path.strip_prefix(&parent[..])?.first().cloned();
    let mut origins = BTreeMap::new();
    for path in paths(sources, &parent) {
        if let (Some(name), Some(child)) = (path.last(), child_of(&path)) {
            origins.insert(name.clone(), child);
        }
    }
    let children = sources.keys().filter_map(|module| child_of(module));
    origins.extend(children.map(|child| (child.clone(), child)));

    let mut graph = Graph::new();
    for module in sources.keys().filter(|it| it.starts_with(&parent)) {
        let user = child_of(module).unwrap_or_else(|| PARENT.to_owned());
        let edges = graph.entry(user.clone()).or_default();
        for name in paths(sources, module).iter().filter_map(|it| child_of(it)) {
            let used = origins.get(&name).map_or(PARENT, String::as_str);
            if used != user {
                edges.insert(used.to_owned());
            }
        }
    }
    graph
}

/// Every path into this crate in the file of `module`, from the crate's root.
fn paths(sources: &Sources, module: &[String]) -> Vec<Vec<String>> {
    let tokens = tokens(&sources[module]);
    let (mut found, mut current) = (Vec::new(), module.to_vec());
    // For each open brace, whether it is that of an inline module.
    let mut braces = Vec::new();
    let mut rest = &tokens[..];
    while let [_, after @ ..] = rest {
        match rest {
            ["mod", name, "{", after @ ..] => {
                current.push((*name).to_owned());
                braces.push(true);
                rest = after;
                continue;
            }
            ["{", ..] => braces.push(false),
            ["}", ..] => {
                let ends_module = braces.pop().unwrap();
                if ends_module {
                    current.pop();
                }
            }
            [first, "::", ..] => {
                let child = [&current[..], &[(*first).to_owned()]].concat();
                let is_own =
                    matches!(*first, "crate" | "super" | "self") || sources.contains_key(&child);
                let mut tree = Vec::new();
                rest = expand(rest, current.clone(), &mut tree);
                found.extend(tree.into_iter().filter(|_| is_own));
                continue;
            }
            _ => {}
        }
        rest = after;
    }
    found
}

/// Reads one path or `use` tree that starts at `base`, and returns the tokens after it.
fn expand<'a>(
    mut tokens: &'a [&'a str],
    mut base: Vec<String>,
    found: &mut Vec<Vec<String>>,
) -> &'a [&'a str] {
    if tokens[0] == "{" {
        while tokens[0] != "}" && tokens[1] != "}" {
            tokens = expand(&tokens[1..], base.clone(), found);
        }
        return &tokens[if tokens[0] == "}" { 1 } else { 2 }..];
    }
    match tokens[0] {
        "crate" => base.clear(),
        "super" => drop(base.pop()),
        "self" => {}
        name => base.push(name.to_owned()),
    }
    match &tokens[1..] {
        ["::", rest @ ..] if rest[0] != "<" => expand(rest, base, found),
        ["as", _, rest @ ..] | rest => {
            found.push(base);
            rest
        }
    }
}

/// Words and punctuation, without comments and literals.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|it: char| !it.is_alphanumeric() && it != '_');
        let (length, is_token) = match (skipped(text), word.unwrap_or(text.len())) {
            (Some(length), _) => (length, false),
            _ if text.starts_with("::") => (2, true),
            (None, 0) => (first.len_utf8(), !first.is_whitespace()),
            (None, length) => (length, true),
        };
        tokens.extend(is_token.then_some(&text[..length]));
        text = &text[length..];
    }
    tokens
}

/// The length of the comment, string or character that `text` starts with.
fn skipped(text: &str) -> Option<usize> {
    let through = |start: usize, end: &str| Some(start + text[start..].find(end)? + end.len());
    let hashes = text.bytes().skip(1).take_while(|it| *it == b'#').count();
    match text.as_bytes() {
        [b'/', b'/', ..] => through(2, "\n").or(Some(text.len())),
        [b'/', b'*', ..] => through(2, "*/"),
        [b'\'', b'\\', ..] => through(3, "'"),
        [b'\'', _, b'\'', ..] => Some(3),
        [b'r', rest @ ..] if rest.get(hashes) == Some(&b'"') => {
            through(hashes + 2, &format!("\"{}", "#".repeat(hashes)))
        }
        bytes @ [b'"', ..] => {
            let mut end = 1;
            while bytes[end] != b'"' {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            Some(end + 1)
        }
        _ => None,
    }
}

/// The first cycle, as `a -> b -> a`.
fn cycle(graph: &Graph) -> Option<String> {
    fn visit<'a>(graph: &'a Graph, node: &'a str, trail: &[&'a str]) -> Option<String> {
        let longer = [trail, &[node]].concat();
        if let Some(start) = trail.iter().position(|it| *it == node) {
            return Some(longer[start..].join(" -> "));
        }
        (graph.get(node)?.iter()).find_map(|next| visit(graph, next, &longer))
    }
    graph.keys().find_map(|node| visit(graph, node, &[]))
}
