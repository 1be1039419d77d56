//! The parser's events for a text, whether it is YAML or JSON.
//!
//! `serde-saphyr`, which writes our YAML, cannot read it for us. Its parser refuses text that is
//! in stored documents and in people's files: a control character in a comment, or the byte order
//! mark before `---` where two Windows files were joined.

use saphyr_parser::{Event, Marker, Parser, ScanError, Span};

use super::Flaw;
use super::json::JsonParser;

pub struct Events<'a> {
    parser: Box<dyn Iterator<Item = Result<(Event<'a>, Span), ScanError>> + 'a>,
    /// How many lines of the file come before the parser's text.
    lines_before: usize,
    broken: bool,
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str, lines_before: usize) -> Self {
        Self {
            parser: match JsonParser::new(text) {
                Some(json) => Box::new(json),
                None => Box::new(Parser::new_from_str(text)),
            },
            lines_before,
            broken: false,
        }
    }

    pub fn next(&mut self) -> Result<(Event<'a>, Span), Flaw> {
        let in_file = |at: Marker| Marker::new(at.index(), at.line() + self.lines_before, at.col());
        match self.parser.next() {
            None => Ok((Event::StreamEnd, Span::default())),
            Some(Ok((event, span))) => {
                Ok((event, Span::new(in_file(span.start), in_file(span.end))))
            }
            Some(Err(error)) => {
                self.broken = true;
                Err(Flaw::at(
                    Span::empty(in_file(*error.marker())),
                    format!("not valid YAML or JSON: {}", error.info()),
                ))
            }
        }
    }

    /// Whether the parser has refused the text.
    pub fn is_broken(&self) -> bool {
        self.broken
    }
}
