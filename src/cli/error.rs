//! What can go wrong in the tool. Each error is one line that names the cure, or a flaw shown in
//! its file.

use std::io::Write;

use super::output::{RED, plain};
use crate::ids::Name;

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// Rendered already, with colours.
    #[error("{}", .0.join("\n\n"))]
    Flaws(Vec<String>),
    #[error("cannot read {path}: {cause}")]
    Read { path: String, cause: String },
    #[error("cannot write the result: {0}")]
    Write(#[from] std::io::Error),
    #[error("no Region is set; pass --region, or set AWS_REGION")]
    NoRegion,
    #[error(
        "AWS credentials are missing or not valid ({0}); sign in, or pass --profile, or set \
         AWS_PROFILE"
    )]
    NoCredentials(String),
    #[error(
        "there is no stack `{stack}` in {region} ({missing} does not exist); check --region, \
         --profile and --stack, or deploy it"
    )]
    NoStack {
        stack: String,
        region: String,
        missing: String,
    },
    #[error("cannot reach AWS in the Region {region} ({cause}); check --region and the network")]
    Unreachable { region: String, cause: String },
    #[error("there is no binding `{0}`; `lbsync status` lists them")]
    NoBinding(Name),
    #[error("{0}")]
    Other(String),
}

impl ToolError {
    pub fn print(&self) {
        let mut stderr = anstream::stderr();
        let _ = match self {
            Self::Flaws(_) => writeln!(stderr, "{self}"),
            _ => writeln!(stderr, "{RED}error{RED:#}: {}", plain(self)),
        };
    }
}
