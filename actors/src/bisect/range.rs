//! Reads from git what a bisection needs to know about its commits.

use abaci_events::{CommitId, job::Hint};
use abaci_git::{CommitRange, HintInputs, RangeTooLong, Store};
use abaci_rules::bisect::search::{Listing, Overlap};
use abaci_runtime::Result;

use crate::common::convert;

/// Lists the commits of a range with their hints.
pub fn list_range(
    store: &Store,
    range: &CommitRange,
    leads: &HintInputs<'_>,
) -> Result<std::result::Result<Listing, RangeTooLong>> {
    let listed = match store.list(range)? {
        Ok(listed) => listed,
        Err(too_long) => return Ok(Err(too_long)),
    };
    let files = &store.with_earlier_names(leads.files, range.without, range.newest)?;
    let commits = Vec::from_iter(listed.iter().map(|it| it.commit));
    let hints = store.hints(&commits, &HintInputs { files, ..*leads })?;
    let start = store.start_of(range)?.unwrap_or(range.without);
    let mut listing = Listing::starting_at(convert::commit_id(start)?);
    for it in listed {
        listing.push(
            convert::commit_id(it.commit)?,
            it.parents.iter().map(|at| *at as usize),
            it.forks_from.map(convert::commit_id).transpose()?,
            hints.get(&it.commit).map_or(Hint::None, |hint| convert::hint(*hint)),
        );
    }
    Ok(Ok(listing))
}

/// The commits up to `newest` that change what `commit` changed.
pub fn overlaps(
    store: &Store,
    commit: &CommitId,
    newest: &CommitId,
) -> Result<Vec<(CommitId, Overlap)>> {
    let converted = |(later, overlap)| {
        let overlap = match overlap {
            abaci_git::Overlap::File => Overlap::File,
            abaci_git::Overlap::Undoes => Overlap::Undoes,
        };
        Ok((convert::commit_id(later)?, overlap))
    };
    store
        .overlaps(convert::hash(commit)?, convert::hash(newest)?)?
        .into_iter()
        .map(converted)
        .collect()
}
