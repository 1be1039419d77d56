//! The items whose types are no longer laid out as stored format 1 has them.
//!
//! The first release must still run on what is written here, so that a deployment can roll back.
//! Its fields keep their meaning, and what it does not know goes into fields that it skips.

mod last_run;
mod ledger;
