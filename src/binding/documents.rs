//! Goes through the documents of a text one at a time, and on past one that cannot be parsed.

use std::ops::Range;

use saphyr_parser::{Event, Span};

use super::Flaw;
use super::builder::{MOST_BYTES, TOO_LARGE, build, is_null};
use super::events::Events;
use super::tree::Node;

const BYTE_ORDER_MARK: char = '\u{feff}';

pub struct Parsed {
    pub root: Node,
    /// Its own lines, comments included, with `\n` between them.
    pub text: String,
}

/// Every document that is not empty. Lines are counted from 0 here.
pub struct Documents<'a> {
    text: &'a str,
    /// The offset of each line, in bytes.
    line_starts: Vec<usize>,
    events: Events<'a>,
    /// The first line of the document at hand.
    first_line: usize,
}

impl<'a> Documents<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let after_breaks = text
            .match_indices(['\n', '\r'])
            .filter(|(offset, _)| !text[*offset..].starts_with("\r\n"))
            .map(|(offset, _)| offset + 1);
        Self {
            text,
            line_starts: std::iter::once(0).chain(after_breaks).collect(),
            events: Events::new(text, 0),
            first_line: 0,
        }
    }

    /// Whether a document follows. It is not built, so its size and its aliases cost nothing.
    pub fn has_more(mut self) -> Result<bool, Flaw> {
        Ok(self.open()?.is_some())
    }

    /// Goes to the next document that is not empty, and gives its first event.
    fn open(&mut self) -> Result<Option<(Event<'a>, Span)>, Flaw> {
        loop {
            match self.events.next()? {
                (Event::StreamEnd, _) => return Ok(None),
                (Event::DocumentStart(has_dashes), span) => {
                    if has_dashes {
                        self.first_line = span.start.line() - 1;
                    }
                    let first = self.events.next()?;
                    if !is_null(&first.0) {
                        return Ok(Some(first));
                    }
                    self.close()?;
                }
                _ => {}
            }
        }
    }

    /// Takes the end of the document at hand, and gives its lines.
    fn close(&mut self) -> Result<Range<usize>, Flaw> {
        let end = self.events.next()?.1.start;
        let lines = self.first_line..end.line() - usize::from(end.col() == 0);
        // The line between is a `...`, or the next document's `---`.
        self.first_line = lines.end + 1;
        Ok(lines)
    }

    fn parse_next(&mut self) -> Result<Option<(Node, Range<usize>)>, Flaw> {
        let Some(first) = self.open()? else {
            return Ok(None);
        };
        let root = build(first, &mut self.events)?;
        Ok(Some((root, self.close()?)))
    }

    fn with_own_text(&self, root: Node, lines: Range<usize>) -> Result<Parsed, Flaw> {
        let own = self.lines(lines).replace("\r\n", "\n").replace('\r', "\n");
        let text = own.strip_prefix("---\n").unwrap_or(&own).to_owned();
        if text.len() > MOST_BYTES {
            return Err(Flaw::at(root.span, TOO_LARGE));
        }
        Ok(Parsed { root, text })
    }

    /// A parser stops for good at a flaw, so a new one starts at the next `---`.
    fn go_past(&mut self, mut flaw: Flaw) -> Flaw {
        let line_count = self.line_starts.len();
        // An unclosed bracket is noticed only at the next document's `---`.
        let next = ((flaw.line - 1).max(self.first_line + 1)..line_count)
            .find(|line| starts_document(self.line(*line)))
            .unwrap_or(line_count);
        if self.events.is_broken() {
            let pasted = (self.first_line..next).find(|line| self.line(*line).contains('\u{a0}'));
            flaw.help = pasted.map(|line| {
                format!(
                    "line {} has a no-break space, which YAML does not take for a space",
                    line + 1
                )
            });
        }
        self.events = Events::new(self.lines(next..line_count), next);
        self.first_line = next;
        flaw
    }

    fn line(&self, line: usize) -> &'a str {
        self.lines(line..line + 1)
    }

    fn lines(&self, lines: Range<usize>) -> &'a str {
        let offset = |line| {
            self.line_starts
                .get(line)
                .copied()
                .unwrap_or(self.text.len())
        };
        self.text
            .get(offset(lines.start)..offset(lines.end))
            .unwrap_or_default()
    }
}

impl Iterator for Documents<'_> {
    type Item = Result<Parsed, Flaw>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(match self.parse_next().transpose()? {
            Ok((root, lines)) => self.with_own_text(root, lines),
            Err(flaw) => Err(self.go_past(flaw)),
        })
    }
}

fn starts_document(line: &str) -> bool {
    let line = line.trim_start_matches(BYTE_ORDER_MARK);
    line.split([' ', '\t', '\r', '\n']).next() == Some("---")
}
