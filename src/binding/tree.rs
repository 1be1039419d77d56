//! YAML events to trees that keep every scalar's text and place, within limits.
//!
//! The text is kept because a tag value of `1.10` or `007` must not be read as a number.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput};

use super::Flaw;
use super::error::Step;

pub const MOST_BYTES: usize = 256 * 1024;
pub const TOO_LARGE: &str = "the document is larger than 256 KB";
const MOST_EXPANDED: usize = 4 * MOST_BYTES;
const MOST_DEPTH: usize = 32;

#[derive(Clone)]
pub struct Node {
    pub value: Rc<Value>,
    pub span: Span,
    /// Whether it is a scalar without quotes.
    plain: bool,
    /// Its size with every alias written out.
    weight: usize,
}

pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub node: Node,
}

pub struct Tree {
    pub root: Node,
    /// The lines that it covers, counted from 0.
    pub lines: Range<usize>,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Node>,
    start: usize,
    weight: usize,
}

/// Every document of the text that is not empty.
pub fn parse(text: &str) -> Result<Vec<Tree>, Flaw> {
    let mut builder = Builder {
        parser: Parser::new_from_str(text),
        anchors: BTreeMap::new(),
        start: 0,
        weight: 0,
    };
    let (mut trees, mut first_line) = (Vec::new(), 0);
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(trees),
            (Event::DocumentStart(explicit), span) => {
                first_line = if explicit {
                    span.start.line() - 1
                } else {
                    first_line
                };
                (builder.start, builder.weight) = (span.start.index(), 0);
                builder.anchors.clear();
                let first = builder.next()?;
                let root = builder.node(first, 0)?;
                let end = builder.next()?.1.start;
                let last_line = end.line() - usize::from(end.col() == 0);
                if !matches!(*root.value, Value::Null) {
                    trees.push(Tree {
                        root,
                        lines: first_line..last_line,
                    });
                }
                first_line = last_line + 1;
            }
            _ => {}
        }
    }
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Flaw> {
        let event = self
            .parser
            .next_event()
            .unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|error| {
            Flaw::at(
                Span::empty(*error.marker()),
                format!("not valid YAML or JSON: {}", error.info()),
            )
        })
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Result<Node, Flaw> {
        let before = self.weight;
        if depth > MOST_DEPTH {
            return Err(Flaw::at(span, "the document is nested too deeply"));
        }
        if span.end.index().saturating_sub(self.start) > MOST_BYTES {
            return Err(Flaw::at(span, TOO_LARGE));
        }
        if let Event::Scalar(.., Some(tag))
        | Event::SequenceStart(_, Some(tag))
        | Event::MappingStart(_, Some(tag)) = &event
            && !tag.is_yaml_core_schema()
        {
            return Err(Flaw::at(
                span,
                format!("lbsync does not expand the YAML tag `{tag}`; write the value itself"),
            ));
        }
        let plain = matches!(event, Event::Scalar(_, ScalarStyle::Plain, _, None));
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                    Flaw::at(span, "this alias refers to itself or to another document")
                })?;
                self.grow(node.weight, span)?;
                return Ok(node);
            }
            Event::Scalar(text, _, anchor, _) => {
                self.grow(text.len(), span)?;
                let null = plain && ["", "~", "null", "Null", "NULL"].contains(&&*text);
                (
                    if null {
                        Value::Null
                    } else {
                        Value::Text(text.into_owned())
                    },
                    anchor,
                )
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.children(depth)?), anchor),
            Event::MappingStart(anchor, _) => {
                (Value::Map(entries(&self.children(depth)?)?), anchor)
            }
            _ => return Err(Flaw::at(span, "not valid YAML or JSON: a value is missing")),
        };
        self.grow(1, span)?;
        let node = Node {
            value: Rc::new(value),
            span,
            plain,
            weight: self.weight - before,
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Flaw> {
        let mut nodes = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(nodes),
                event => nodes.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn grow(&mut self, weight: usize, span: Span) -> Result<(), Flaw> {
        self.weight += weight;
        if self.weight > MOST_EXPANDED {
            Err(Flaw::at(
                span,
                "aliases expand the document far beyond 256 KB",
            ))
        } else {
            Ok(())
        }
    }
}

/// Pairs keys with values. Keys merged in with `<<` give way to those that are written.
fn entries(nodes: &[Node]) -> Result<Vec<Entry>, Flaw> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for pair in nodes.chunks_exact(2) {
        let (key_span, node) = (pair[0].span, &pair[1]);
        let Value::Text(key) = &*pair[0].value else {
            return Err(Flaw::at(key_span, "a key must be a word"));
        };
        if !seen.insert(key) {
            return Err(Flaw::at(
                key_span,
                format!(
                    "the key `{key}` is repeated; if a new binding starts here, put `---` before it"
                ),
            ));
        }
        if key == "<<" {
            merged.extend(node.as_list());
        } else {
            entries.push(Entry {
                key: key.clone(),
                key_span,
                node: node.clone(),
            });
        }
    }
    for node in merged {
        let Value::Map(more) = &*node.value else {
            return Err(Flaw::at(node.span, "`<<` merges mappings only"));
        };
        entries.extend(more.iter().filter(|entry| seen.insert(&entry.key)).cloned());
    }
    Ok(entries)
}

impl Node {
    /// One value stands for a list of one.
    pub fn as_list(&self) -> &[Self] {
        match &*self.value {
            Value::List(nodes) => nodes,
            Value::Null => &[],
            Value::Text(_) | Value::Map(_) => std::slice::from_ref(self),
        }
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        match &*self.value {
            Value::Map(entries) => entries.iter().find(|entry| entry.key == key),
            Value::Null | Value::Text(_) | Value::List(_) => None,
        }
    }

    /// The value under a key, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let node = &self.entry(key)?.node;
        (!matches!(*node.value, Value::Null)).then_some(node)
    }

    pub fn list_under(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::as_list)
    }

    /// The place to point at for a path, or as near to it as the document goes.
    pub fn locate(&self, path: &[Step], in_key: bool) -> Span {
        let (mut node, mut span) = (self, self.span);
        for (depth, step) in path.iter().enumerate() {
            match step {
                Step::Position(position) => {
                    if let Value::List(items) = &*node.value
                        && let Some(item) = items.get(*position)
                    {
                        (node, span) = (item, item.span);
                    }
                }
                Step::Key(key) => {
                    if let Some(entry) = node.entry(key) {
                        node = &entry.node;
                        let key_at_fault = in_key && depth + 1 == path.len();
                        span = match *node.value {
                            Value::Text(_) if !key_at_fault => node.span,
                            _ => entry.key_span,
                        };
                    }
                }
            }
        }
        span
    }

    /// The document as JSON, in which a scalar is a number or a boolean only if that keeps its text.
    pub fn to_json(&self) -> serde_json::Value {
        match &*self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => {
                let typed = text
                    .parse::<i32>()
                    .map(serde_json::Value::from)
                    .or_else(|_| text.parse::<bool>().map(Into::into));
                typed
                    .ok()
                    .filter(|typed| self.plain && format!("{typed}") == *text)
                    .unwrap_or_else(|| text.as_str().into())
            }
            Value::List(nodes) => nodes.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.node.to_json()))
                .collect(),
        }
    }
}
