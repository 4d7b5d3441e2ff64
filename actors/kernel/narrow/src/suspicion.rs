//! How likely each piece is to be the one that stops the crash.

use abaci_git::{is_under, split};

use crate::{Leads, needs::Needs, pieces::Pieces};

/// How close a piece is to the crash, from closest to furthest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    /// The piece changes a function on the report's stacks.
    Function,
    /// The piece is in the guilty file.
    GuiltyFile,
    /// The piece is in the target and in a file on the stacks, or it changes a call to a function
    /// on the stacks.
    Near,
    /// The piece is in the target, or in the directory of the guilty file.
    Target,
    /// The piece is in any other file on the stacks.
    StackFile,
    Elsewhere,
    /// The piece is not the commit's own. It is there because the commit conflicts without it.
    Earlier,
}

/// The share of the probability for each closeness. It is spread evenly over those pieces.
const SHARES: [f64; 7] = [0.3, 0.25, 0.12, 0.25, 0.03, 0.04, 0.01];
/// A change to a shared header rebuilds most of the kernel, so such a piece is tried late.
const WEIGHT_WITH_SHARED_HEADER: f64 = 0.2;

pub(crate) struct Suspect {
    pub(crate) piece: usize,
    pub(crate) weight: f64,
}

/// All pieces, the likeliest first. Pieces that are equally likely keep their order in the source.
pub(crate) fn rank(pieces: &Pieces, needs: &Needs, leads: &Leads<'_>) -> Vec<Suspect> {
    let guilty = leads.files.first().map_or("", String::as_str);
    let closeness = |at: usize| {
        let (piece, change) = (&pieces.list[at], &pieces.file_of(at).change);
        let is_on_stack = leads.files.contains(&change.path);
        let is_target = leads.paths.iter().any(|outer| is_under(&change.path, outer))
            || split(&change.path).0 == split(guilty).0;
        let calls = || leads.functions.iter().any(|name| piece.mentions(name));
        match () {
            () if leads.functions.iter().any(|it| piece.definitions.contains(it)) => {
                Closeness::Function
            }
            () if change.path == guilty => Closeness::GuiltyFile,
            () if !change.is_own => Closeness::Earlier,
            () if is_target && (is_on_stack || calls()) => Closeness::Near,
            () if is_target => Closeness::Target,
            () if is_on_stack => Closeness::StackFile,
            () => Closeness::Elsewhere,
        }
    };
    let all = Vec::from_iter((0..pieces.list.len()).map(closeness));
    let mut counts = [0.0; SHARES.len()];
    all.iter().for_each(|it| counts[*it as usize] += 1.0);
    let is_shared_header = |at: &usize| pieces.file_of(*at).change.path.contains("include/");
    let suspect = |(piece, closeness): (usize, &Closeness)| {
        // A large class must not fall behind a small one that is further from the crash.
        let count: f64 = counts[..=*closeness as usize].iter().sum();
        let is_costly = needs.closure(&[piece]).iter().any(is_shared_header);
        let discount = if is_costly { WEIGHT_WITH_SHARED_HEADER } else { 1.0 };
        Suspect { piece, weight: discount * SHARES[*closeness as usize] / count }
    };
    let mut suspects = Vec::from_iter(all.iter().enumerate().map(suspect));
    suspects.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    suspects
}
