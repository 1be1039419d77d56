//! Gives the events of a JSON text, as the YAML parser would.
//!
//! That parser refuses a character that is escaped as a surrogate pair, and `serde_json` alone
//! keeps neither a value's place nor a number's text.

use saphyr_parser::{Event, Marker, ScalarStyle, ScanError, Span};
use serde::de::IgnoredAny;

const BETWEEN_VALUES: [char; 6] = [' ', '\t', '\r', '\n', ',', ':'];

pub struct JsonParser<'a> {
    rest: &'a str,
    at: Marker,
    started: bool,
    ended: bool,
}

impl<'a> JsonParser<'a> {
    /// Only valid JSON gets a parser, which therefore checks no grammar.
    pub fn new(text: &'a str) -> Option<Self> {
        serde_json::from_str::<IgnoredAny>(text).ok()?;
        Some(Self {
            rest: text,
            at: Marker::new(0, 1, 0),
            started: false,
            ended: false,
        })
    }

    fn advance(&mut self, bytes: usize) {
        let (mut index, mut line, mut column) = (self.at.index(), self.at.line(), self.at.col());
        for (offset, character) in self.rest[..bytes].char_indices() {
            (index, column) = (index + 1, column + 1);
            if matches!(character, '\n' | '\r') && !self.rest[offset..].starts_with("\r\n") {
                (line, column) = (line + 1, 0);
            }
        }
        (self.rest, self.at) = (&self.rest[bytes..], Marker::new(index, line, column));
    }

    /// The event at the start of the rest, and its length in bytes.
    fn token(&self) -> Result<(Event<'a>, usize), ScanError> {
        let scalar = |text, style| Event::Scalar(text, style, 0, None);
        Ok(match self.rest.as_bytes().first() {
            None => (Event::DocumentEnd, 0),
            Some(b'{') => (Event::MappingStart(0, None), 1),
            Some(b'}') => (Event::MappingEnd, 1),
            Some(b'[') => (Event::SequenceStart(0, None), 1),
            Some(b']') => (Event::SequenceEnd, 1),
            Some(b'"') => {
                let mut strings =
                    serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
                // This is the one fault that the check in `new` lets through.
                let text = strings.next().and_then(Result::ok).ok_or_else(|| {
                    ScanError::new_str(self.at, "a \\u escape is half of a surrogate pair")
                })?;
                (
                    scalar(text.into(), ScalarStyle::DoubleQuoted),
                    strings.byte_offset(),
                )
            }
            Some(_) => {
                let ends_word = |c| BETWEEN_VALUES.contains(&c) || matches!(c, ']' | '}');
                let length = self.rest.find(ends_word).unwrap_or(self.rest.len());
                (
                    scalar(self.rest[..length].into(), ScalarStyle::Plain),
                    length,
                )
            }
        })
    }
}

impl<'a> Iterator for JsonParser<'a> {
    type Item = Result<(Event<'a>, Span), ScanError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        if !self.started {
            self.started = true;
            return Some(Ok((Event::DocumentStart(false), Span::empty(self.at))));
        }
        self.advance(self.rest.len() - self.rest.trim_start_matches(BETWEEN_VALUES).len());
        self.ended = self.rest.is_empty();
        let start = self.at;
        Some(self.token().map(|(event, length)| {
            self.advance(length);
            (event, Span::new(start, self.at))
        }))
    }
}
