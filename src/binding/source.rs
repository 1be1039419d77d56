//! Text to checked bindings, or to flaws that know their line.

use std::fmt::{self, Display};

use saphyr_parser::Span;
use serde::Deserialize;

use super::check::each;
use super::error::Error;
use super::new_group::normalise_attributes;
use super::tree::{self, MOST_BYTES, Node, TOO_LARGE};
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
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let trees = match tree::parse(&json_as_yaml(&text).unwrap_or_else(|| text.clone())) {
        Ok(trees) => trees,
        Err(flaw) => {
            let pasted = text.lines().position(|line| line.contains('\u{a0}'));
            let help = pasted.map(|line| {
                format!(
                    "line {} has a no-break space, which YAML does not take for a space",
                    line + 1
                )
            });
            return vec![Err(Flaw { help, ..flaw })];
        }
    };
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let read = |tree: tree::Tree| {
        let own = lines
            .get(tree.lines.start..tree.lines.end.min(lines.len()))
            .unwrap_or_default()
            .concat();
        let text = own.strip_prefix("---\n").unwrap_or(&own).to_owned();
        if text.len() > MOST_BYTES {
            return Err(Flaw::at(tree.root.span, TOO_LARGE));
        }
        let binding = read_binding(&tree.root).map_err(|error| Flaw::of(&tree.root, error))?;
        Ok(Document {
            binding,
            text,
            root: tree.root,
        })
    };
    trees.into_iter().map(read).collect()
}

/// Reads the `spec` of the item with this key.
pub fn read_stored(key: &str, spec: &str) -> Result<Binding, String> {
    let mut documents = read_all(spec).into_iter();
    let document = documents
        .next()
        .ok_or("the item's `spec` is empty, or not a string")?
        .map_err(|flaw| flaw.to_string())?;
    if documents.next().is_some() {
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
    binding.read_selectors(root)?;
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
    fn read_selectors(&mut self, root: &Node) -> Result<(), Error> {
        self.members = root
            .get("members")
            .map(|members| each("members", members.as_list(), Selector::read))
            .transpose()?;
        for (key, rules) in [("ingress", &mut self.ingress), ("egress", &mut self.egress)] {
            let with_nodes = rules.iter_mut().flatten().zip(root.list_under(key));
            each(key, with_nodes, |(rule, node)| rule.read_peers(node))?;
        }
        Ok(())
    }
}

/// JSON is YAML, but for tabs and for characters escaped as surrogate pairs.
fn json_as_yaml(text: &str) -> Option<String> {
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    let (mut yaml, mut rest) = (String::new(), text);
    while let Some(at) = rest.find('\\') {
        yaml.push_str(&rest[..at]);
        let pair = rest
            .get(at..at + 12)
            .and_then(|escape| serde_json::from_str::<char>(&format!("\"{escape}\"")).ok());
        let length = if pair.is_some() { 12 } else { 2 };
        match pair {
            Some(character) => yaml.push(character),
            None => yaml.push_str(rest.get(at..at + length)?),
        }
        rest = rest.get(at + length..)?;
    }
    Some((yaml + rest).replace('\t', " "))
}
