//! The code that a crash is about, cut to a budget, and rewritten pieces put back into it.
//!
//! Nothing is compiled or preprocessed, so it works on any part of a tree.

mod files;
mod gather;
mod needs;
mod splice;
mod suspects;
#[cfg(test)]
mod tests;

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};

pub use gather::{Hints, gather};
pub use splice::{Edit, Header, splice};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Context {
    /// The likeliest culprit first. Callers and neighbours come after all those of the report.
    pub functions: Vec<Piece>,
    /// The types, macros and variables that they use.
    pub definitions: Vec<Piece>,
    pub includes: Vec<Includes>,
    /// Functions of the report that the tree lacks, or that did not fit.
    pub omitted: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub name: String,
    pub file: String,
    /// Its first, from 1.
    pub line: u32,
    pub source: String,
    /// Why it is here.
    pub role: String,
    /// Its place in the file.
    pub bytes: Range<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Includes {
    pub file: String,
    pub headers: Vec<String>,
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Piece { name, file, line, source, role, .. } in
            self.functions.iter().chain(&self.definitions)
        {
            writeln!(f, "=== {name} in {file}, from line {line}: {role}\n{source}\n")?;
        }
        for Includes { file, headers } in &self.includes {
            writeln!(f, "{file} includes {}", headers.join(" "))?;
        }
        match self.omitted.is_empty() {
            true => Ok(()),
            false => writeln!(f, "Not shown: {}", self.omitted.join(", ")),
        }
    }
}
