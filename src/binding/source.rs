//! Text to checked bindings, or to flaws that know their line.

use std::fmt::{self, Display};

use saphyr_parser::Span;
use serde::Deserialize;

use super::builder::{MOST_BYTES, TOO_LARGE};
use super::check::each;
use super::documents::{Documents, Parsed};
use super::error::Error;
use super::new_group::normalise_attributes;
use super::tree::Node;
use super::{Binding, Selector};

/// One binding of a file.
pub struct Document {
    pub binding: Binding,
    /// Its own lines, comments included: what gets stored.
    pub text: String,
    root: Node,
}

#[derive(Debug, PartialEq)]
pub struct Flaw {
    pub message: String,
    pub help: Option<String>,
    /// Counted from 1.
    pub line: usize,
    /// In characters, counted from 0.
    pub columns: std::ops::Range<usize>,
}

impl Flaw {
    pub(super) fn at(span: Span, message: impl Into<String>) -> Self {
        let start = span.start.col();
        let end = if span.end.line() == span.start.line() {
            span.end.col()
        } else {
            0
        };
        Self {
            message: message.into(),
            help: None,
            line: span.start.line().max(1),
            columns: start..end.max(start + 1),
        }
    }

    fn of(root: &Node, error: Error) -> Self {
        let flaw = Self::at(root.locate(&error.path, error.in_key), error.to_string());
        Self {
            help: error.help,
            ..flaw
        }
    }
}

impl Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl Document {
    fn read(Parsed { root, text }: Parsed) -> Result<Self, Flaw> {
        let binding = read_binding(&root).map_err(|error| Flaw::of(&root, error))?;
        Ok(Self {
            binding,
            text,
            root,
        })
    }

    /// Refuses what a stored document may hold only because an earlier release let it in.
    pub fn fit_to_store(self) -> Result<Self, Flaw> {
        // The function holds a copy for each alias, so 18 KB of them can take half of its memory.
        if self.root.weight > MOST_BYTES {
            return Err(Flaw::at(
                self.root.span,
                format!("with its aliases written out, {TOO_LARGE}"),
            ));
        }
        self.binding
            .check_refusals()
            .map_err(|error| Flaw::of(&self.root, error))?;
        Ok(self)
    }

    /// A flaw that points at the binding's name.
    pub fn flaw_in_name(&self, message: String) -> Flaw {
        Flaw::of(&self.root, Error::new(message).under("name"))
    }

    pub fn to_json(&self) -> serde_json::Value {
        self.root.to_json()
    }
}

/// Reads every binding of a file. A flaw in one document does not hide those in the next.
pub fn read_all(text: &str) -> Vec<Result<Document, Flaw>> {
    Documents::new(text)
        .map(|parsed| Document::read(parsed?))
        .collect()
}

/// Reads the `spec` of the item with this key.
pub fn read_stored(key: &str, spec: &str) -> Result<Binding, String> {
    let mut documents = Documents::new(spec);
    let document = documents
        .next()
        .ok_or("the item's `spec` is empty, or not a string")?
        .and_then(Document::read)
        .map_err(|flaw| flaw.to_string())?;
    if documents.has_more().map_err(|flaw| flaw.to_string())? {
        return Err(
            "the item's `spec` holds several documents; store each under its own name".into(),
        );
    }
    if *document.binding.name != *key {
        return Err(document
            .flaw_in_name(format!("the item's key is `{key}`, and the two must agree"))
            .to_string());
    }
    Ok(document.binding)
}

fn read_binding(root: &Node) -> Result<Binding, Error> {
    let mut binding = Binding::deserialize(root)?;
    binding.read_members_and_peers(root)?;
    for new in binding
        .target_groups
        .iter_mut()
        .flatten()
        .filter_map(|entry| entry.create.as_mut())
    {
        normalise_attributes(&mut new.attributes);
        new.health_check
            .matcher
            .iter_mut()
            .for_each(|matcher| matcher.retain(|c| c != ' '));
    }
    binding.check()?;
    Ok(binding)
}

impl Binding {
    /// Fills in the values that `de::read_later` left.
    fn read_members_and_peers(&mut self, root: &Node) -> Result<(), Error> {
        self.members = root
            .get("members")
            .map(|members| each("members", members.as_list(), Selector::read))
            .transpose()?;
        for (key, rules) in [("ingress", &mut self.ingress), ("egress", &mut self.egress)] {
            let with_nodes = rules.iter_mut().flatten().zip(root.list_under(key));
            each(key, with_nodes, |(rule, node)| {
                rule.read_peers(node, &mut self.owners)
            })?;
        }
        let groups = self.target_groups.iter_mut().flatten();
        let with_nodes = groups.zip(root.list_under("targetGroups"));
        each("targetGroups", with_nodes, |(group, node)| {
            group.read_clients(node, &mut self.owners)
        })?;
        Ok(())
    }
}
