//! Finds the few hunks of a big commit that stop a crash.
//!
//! A squashed update or a whole release holds many unrelated changes. `pieces.rs` splits it into
//! groups of hunks, `needs.rs` says which groups compile only together, `suspicion.rs` puts the
//! likeliest first, and `search.rs` chooses the sets to build.
//!
//! Nothing is remembered between steps. Each step repeats the search with the results so far, and
//! stops at the first patch that has no result.

mod build_errors;
mod needs;
mod pieces;
mod search;
mod suspicion;
#[cfg(test)]
mod tests;

use abaci_git::{Author, Change, Hash, Store};
use abaci_process::Result;

use crate::{needs::Needs, pieces::Pieces, search::Search};

/// What a crash points to.
#[derive(Default)]
pub struct Leads<'a> {
    pub title: &'a str,
    /// The functions on the report's stacks, the likeliest first.
    pub functions: &'a [String],
    /// The files of those functions, the likeliest first.
    pub files: &'a [String],
    /// The directories and files of the code under test.
    pub paths: &'a [String],
    /// The source files that the kernel under test is compiled from, one per line.
    pub compiled: &'a str,
}

/// What happened to the kernel with one patch.
#[derive(Clone, Debug)]
pub enum Outcome {
    Clean,
    /// The reproducer crashed the kernel in any way, or could not be run.
    NotClean,
    /// This holds the output of the build.
    DoesNotBuild(String),
}

/// A file, and the function or other definition in it, that a patch changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: String,
    pub definition: Option<String>,
}

#[derive(Debug)]
pub enum Step {
    /// Build the kernel with this patch mail, and run the reproducer.
    Try(Vec<u8>),
    /// This is the smallest patch that stopped the crash.
    Found {
        mail: Vec<u8>,
        hunks: usize,
        places: Vec<Place>,
    },
    NotFound,
}

/// A big commit, or its revert, on top of the tree under test.
pub struct Narrowing<'a> {
    store: &'a Store,
    change: Change<'a>,
    onto: Hash,
    leads: &'a Leads<'a>,
    pieces: Pieces,
}

impl<'a> Narrowing<'a> {
    pub fn new(
        store: &'a Store,
        change: Change<'a>,
        onto: Hash,
        leads: &'a Leads<'a>,
    ) -> Result<Self> {
        let pieces = Pieces::of(store.forced_change(change, onto, leads.compiled)?);
        Ok(Self { store, change, onto, leads, pieces })
    }

    /// How many hunks there are to choose from.
    pub fn hunks(&self) -> usize {
        self.pieces.list.iter().map(|piece| piece.hunks.len()).sum()
    }

    /// The next step. `outcome_of` looks up a patch mail that has been tried. If `may_try` is
    /// false, the search ends with the best patch so far.
    pub fn step(
        &self,
        outcome_of: impl Fn(&[u8]) -> Option<Outcome>,
        may_try: bool,
    ) -> Result<Step> {
        let needs = Needs::of(&self.pieces);
        let suspects = suspicion::rank(&self.pieces, &needs, self.leads);
        let look_up = |set: &[usize]| Ok(outcome_of(&self.mail(set)?));
        let mut search = Search::new(&self.pieces, needs, look_up);
        Ok(match (search.run(&suspects)?, search.best) {
            (Some(untried), _) if may_try => Step::Try(self.mail(&untried)?),
            (_, Some(best)) => Step::Found {
                mail: self.mail(&best)?,
                hunks: best.iter().map(|at| self.pieces.list[*at].hunks.len()).sum(),
                places: self.pieces.places(&best),
            },
            (_, None) => Step::NotFound,
        })
    }

    /// The message has no backport marker and no "This reverts commit", because either would make
    /// tools take the patch for the whole commit.
    fn mail(&self, set: &[usize]) -> Result<Vec<u8>> {
        let (verb, commit) = match self.change {
            Change::Backport(commit) => ("Take", commit),
            Change::Revert(commit, _) => ("Undo", commit),
        };
        let (short, subject) = (format!("{:.12}", commit.to_string()), self.store.subject(commit)?);
        let message = format!(
            "{verb} the part of {short} that matters to a crash\n\n\
             Commit {short} (\"{subject}\")\n\
             holds many changes. {verb} only the hunks that are needed to stop this\n\
             crash:\n\n  {}\n",
            self.leads.title
        );
        let (files, onto) = (self.pieces.apply(set), self.onto);
        let mail =
            self.store.mail_from_files(&files, [onto, onto], &Author::default(), &message)?;
        Ok(mail.unwrap_or_default())
    }
}
