//! What is wrong with a document, and the path to the value at fault.

use std::fmt::{self, Display};

#[derive(Debug, Default)]
pub struct Error {
    /// From the outside in.
    pub path: Vec<Step>,
    pub message: String,
    pub help: Option<String>,
    /// Whether the last key itself is at fault, not its value.
    pub in_key: bool,
}

#[derive(Debug)]
pub enum Step {
    Key(String),
    Position(usize),
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            ..Self::default()
        }
    }

    /// An empty key stands for the mapping itself.
    pub fn under(mut self, key: &str) -> Self {
        if !key.is_empty() {
            self.path.insert(0, Step::Key(key.into()));
        }
        self
    }

    pub fn in_item(mut self, position: usize) -> Self {
        self.path.insert(0, Step::Position(position));
        self
    }
}

/// Such as `members[0].every: must be at least 1s`.
impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The message names a key that is at fault, so the path stops before it.
        let place = match self.path.split_last() {
            Some((_, outer)) if self.in_key => outer,
            _ => &self.path,
        };
        for (depth, step) in place.iter().enumerate() {
            match step {
                Step::Key(key) if depth == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
                Step::Position(position) => write!(f, "[{position}]")?,
            }
        }
        if !place.is_empty() {
            f.write_str(": ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
