//! YAML and JSON as values that remember their lines.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::variables::Filled;
use super::{Problem, Problems, scalar};

const MAX_DEPTH: usize = 100;
/// The most that all aliases of a file may expand to, measured by [`weight`]. Sharing whole specs among
/// a thousand clusters takes a tenth of it.
const MAX_ALIASED: usize = 2_000_000;
/// A small file gets less, so that memory follows its size: this many, and two for each byte.
const MIN_ALIASED: usize = 100_000;

#[derive(Clone)]
pub(super) struct Node {
    pub(super) value: Value,
    pub(super) lines: Lines,
}

/// The line of a value, and those of its members by key or by `[index]`.
#[derive(Clone, Default)]
pub(super) struct Lines {
    pub(super) line: usize,
    /// An alias shares them with its anchor.
    members: Arc<BTreeMap<String, Lines>>,
}

impl Lines {
    pub(super) fn members_mut(&mut self) -> &mut BTreeMap<String, Self> {
        Arc::make_mut(&mut self.members)
    }

    /// The line of a field such as `spec.taints[0].key`, or else of the nearest one around it.
    pub(super) fn find(&self, field: &str) -> usize {
        let field = field.strip_prefix('.').unwrap_or(field);
        // Keys may hold dots themselves, so the longest one that fits is taken.
        let ends = field.match_indices(['.', '[']).map(|(at, _)| at);
        let mut ends = ends.chain([field.len()]).rev();
        ends.find_map(|end| Some(self.members.get(&field[..end])?.find(&field[end..])))
            .unwrap_or(self.line)
    }
}

/// One for each value, and one more for each 64 bytes of text.
fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 64,
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| key.len() / 64 + weight(member))
            .sum(),
        _ => 0,
    }
}

fn height(value: &Value) -> usize {
    let members = value.as_object().into_iter().flat_map(Map::values);
    let items = value.as_array().into_iter().flatten();
    let tallest = members.chain(items).map(height).max();
    tallest.map_or(0, |height| height + 1)
}

/// The documents of a file.
pub(super) fn parse(file: &str, filled: &Filled) -> Result<Vec<Node>, Problems> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.block_scalar_eof_without_line_feed = true;
    let mut documents = Vec::new();
    let mut lines_before = 0;
    for text in json_values(&filled.text).unwrap_or_else(|| vec![&filled.text]) {
        let mut reader = Reader {
            file,
            filled,
            lines_before,
            events: Parser::new_from_str_with_options(text, options.clone()),
            anchors: HashMap::new(),
            alias_weight: 0,
        };
        reader.documents(&mut documents)?;
        lines_before += text.matches('\n').count();
    }
    Ok(documents)
}

/// Splits JSON objects that follow one another, as `jq` prints them. That is not valid YAML.
fn json_values(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut values, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        values.push(text.get(start..stream.byte_offset())?);
        start = stream.byte_offset();
    }
    Some(values)
}

/// Builds [`Node`]s from the parser's events for one part of a file, which starts after `lines_before`.
struct Reader<'a> {
    file: &'a str,
    filled: &'a Filled,
    lines_before: usize,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    alias_weight: usize,
}

impl<'a> Reader<'a> {
    fn documents(&mut self, documents: &mut Vec<Node>) -> Result<(), Problems> {
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(()),
                (Event::DocumentStart(..), _) => documents.extend(self.node(0)?),
                _ => self.anchors.clear(),
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, usize), Problems> {
        let origin = |line| self.filled.origin(self.lines_before + line);
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, origin(span.start.line()))),
            Some(Err(error)) => Err(self.refuse(
                origin(error.marker().line()),
                format!("is not valid YAML: {}", error.info()),
                remedy_near(&self.filled.text, self.lines_before + error.marker().line()),
            )),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn refuse(&self, line: usize, problem: impl Into<String>, remedy: &str) -> Problems {
        Problem::new(self.file, Some(line), problem, remedy).into()
    }

    /// The next value, or `None` at the end of the collection that is being read.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Problems> {
        let (event, line) = self.next()?;
        self.check_depth(depth, line)?;
        let anchor = event.anchor_id();
        let mut lines = Lines {
            line,
            members: Arc::default(),
        };
        let value = match event {
            Event::Scalar(text, style, _, tag) => resolve(&text, style, tag.as_deref()),
            Event::SequenceStart(..) => self.sequence(&mut lines, depth + 1)?,
            Event::MappingStart(..) => self.mapping(&mut lines, depth + 1)?,
            Event::Alias(id) => return self.alias(id, line, depth).map(Some),
            _ => return Ok(None),
        };
        let node = Node { value, lines };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn check_depth(&self, depth: usize, line: usize) -> Result<(), Problems> {
        if depth > MAX_DEPTH {
            let problem = format!("is nested more than {MAX_DEPTH} levels deep");
            return Err(self.refuse(line, problem, "check that this file is a manifest"));
        }
        Ok(())
    }

    fn alias(&mut self, id: usize, line: usize, depth: usize) -> Result<Node, Problems> {
        let Some(node) = self.anchors.get(&id) else {
            return Err(self.refuse(line, "this alias is inside its own anchor", "move it out"));
        };
        self.alias_weight += weight(&node.value);
        let limit = MAX_ALIASED.min(MIN_ALIASED + 2 * self.filled.text.len());
        if self.alias_weight > limit {
            let problem = format!("aliases expand to more than {limit} values");
            return Err(self.refuse(line, problem, "nest fewer aliases, or split the file"));
        }
        self.check_depth(depth + height(&node.value), line)?;
        Ok(node.clone())
    }

    fn sequence(&mut self, lines: &mut Lines, depth: usize) -> Result<Value, Problems> {
        let mut items = Vec::new();
        while let Some(item) = self.node(depth)? {
            let index = format!("[{}]", items.len());
            lines.members_mut().insert(index, item.lines);
            items.push(item.value);
        }
        Ok(items.into())
    }

    fn mapping(&mut self, lines: &mut Lines, depth: usize) -> Result<Value, Problems> {
        let mut members = Map::new();
        let mut merged = Vec::new();
        while let Some(key) = self.node(depth)?
            && let Some(mut member) = self.node(depth)?
        {
            let line = key.lines.line;
            let key = match key.value {
                Value::String(text) => text,
                scalar @ (Value::Bool(_) | Value::Number(_)) => scalar.to_string(),
                _ => {
                    let remedy = "put it in quotes; if this is a {{ template }}, render it first";
                    return Err(self.refuse(line, "a key here is not text", remedy));
                }
            };
            member.lines.line = line;
            if key == "<<" {
                merged.extend(member.into_items());
            } else if let Some(first) = lines.members_mut().insert(key.clone(), member.lines) {
                let problem = format!("{key} is already set on line {}", first.line);
                let remedy = "remove one, or put --- between two objects";
                return Err(self.refuse(line, problem, remedy));
            } else {
                members.insert(key, member.value);
            }
        }
        for Node { value, lines: from } in merged {
            let Value::Object(defaults) = value else {
                let problem = "<< can only merge mappings";
                return Err(self.refuse(from.line, problem, "give it an alias of one"));
            };
            for (key, value) in defaults {
                members.entry(key).or_insert(value);
            }
            for (key, member) in Arc::unwrap_or_clone(from.members) {
                lines.members_mut().entry(key).or_insert(member);
            }
        }
        Ok(members.into())
    }
}

impl Node {
    /// The items of a list, or else the node itself.
    pub(super) fn into_items(self) -> Vec<Self> {
        let Self { value, mut lines } = self;
        let Value::Array(items) = value else {
            return vec![Self { value, lines }];
        };
        let node = |(index, value)| {
            let lines = lines.members_mut().remove(&format!("[{index}]"));
            let lines = lines.unwrap_or_default();
            Self { value, lines }
        };
        items.into_iter().enumerate().map(node).collect()
    }
}

/// A remedy for common copy-and-paste mistakes, which the parser's own message does not name. The
/// parser often reports the line after the cause.
fn remedy_near(text: &str, line: usize) -> &'static str {
    let near = || text.lines().take(line).skip(line.saturating_sub(2));
    if near().any(|line| line.starts_with("```")) {
        "remove the ``` lines of Markdown"
    } else if (text.lines().take(line)).any(|line| line.starts_with("// ")) {
        "remove the // comment, which JSON does not allow"
    } else if near().any(|line| line.starts_with('\t')) {
        "indent with spaces in place of tabs, and check this line and the one before"
    } else if near().any(|line| line.contains(|c: char| c.is_whitespace() && !c.is_ascii())) {
        "replace the non-breaking spaces on this line or the one before with plain ones"
    } else {
        "check the indentation, quotes and brackets on this line and the one before"
    }
}

fn resolve(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    match (tag.map(Tag::core_suffix), style) {
        (None, ScalarStyle::Plain) | (Some(Some("bool" | "int" | "float" | "null")), _) => {
            scalar::resolve(text)
        }
        _ => text.into(),
    }
}
