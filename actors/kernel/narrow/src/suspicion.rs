//! How likely each piece is to be the one that stops the crash.

use abaci_git::{is_under, split};

use crate::{Leads, needs::Needs, pieces::Pieces};

/// The classes of pieces, in the order in which they are tried.
///
/// A piece is costly if it needs a change to a shared header, which rebuilds most of the kernel.
/// Every later set would have that piece too, so it comes after all that are about as likely.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// The piece changes a function that is in the guilty file and on the report's stacks.
    GuiltyFunction,
    /// The piece would be `GuiltyFunction`, but is costly.
    CostlyGuiltyFunction,
    GuiltyFile,
    /// The piece changes another function on the stacks.
    StackFunction,
    /// The piece is in the guilty file's directory, and is in a file on the stacks or changes a
    /// call to a function on them.
    Near,
    /// The piece is in the guilty file's directory.
    Directory,
    /// The piece would be `GuiltyFile`, `StackFunction` or `Near`, but is costly.
    CostlyAndClose,
    /// The piece is in the target, or in any other file on the stacks.
    Target,
    CostlyInTarget,
    Elsewhere,
    /// The piece is not the commit's own. It is there because the commit conflicts without it.
    Earlier,
}

/// The share of the probability for each class. It is spread evenly over the pieces of that class.
const SHARES: [f64; 11] = [0.3, 0.05, 0.17, 0.12, 0.08, 0.12, 0.03, 0.05, 0.03, 0.04, 0.01];

pub(crate) struct Suspect {
    pub(crate) piece: usize,
    pub(crate) weight: f64,
    /// Whether its class is tried before any less likely piece joins the set. A costly build must
    /// not fail because of those.
    pub(crate) is_tried_alone: bool,
}

/// All pieces, in the order in which to try them. The pieces of one class keep their order.
pub(crate) fn rank(pieces: &Pieces, needs: &Needs, leads: &Leads<'_>) -> Vec<Suspect> {
    let is_shared_header = |at: &usize| pieces.file_of(*at).change.path.contains("include/");
    let with_cost = |at: usize| match class(pieces, at, leads) {
        class if class > Class::Target || !needs.closure(&[at]).iter().any(is_shared_header) => {
            class
        }
        Class::GuiltyFunction => Class::CostlyGuiltyFunction,
        class if class <= Class::Near => Class::CostlyAndClose,
        _ => Class::CostlyInTarget,
    };
    let mut classes = Vec::from_iter((0..pieces.list.len()).map(|at| (with_cost(at), at)));
    classes.sort();
    let suspects = classes.chunk_by(|a, b| a.0 == b.0).flat_map(|all| {
        let weight = SHARES[all[0].0 as usize] / all.len() as f64;
        all.iter().map(move |it| Suspect {
            piece: it.1,
            weight,
            is_tried_alone: it.0 == Class::CostlyGuiltyFunction,
        })
    });
    suspects.collect()
}

fn class(pieces: &Pieces, at: usize, leads: &Leads<'_>) -> Class {
    let (piece, change) = (&pieces.list[at], &pieces.file_of(at).change);
    let guilty = leads.files.first().map_or("", String::as_str);
    let is_stack_function = leads.functions.iter().any(|it| piece.definitions.contains(it));
    let (is_on_stack, is_beside) =
        (leads.files.contains(&change.path), split(&change.path).0 == split(guilty).0);
    if change.path == guilty {
        if is_stack_function { Class::GuiltyFunction } else { Class::GuiltyFile }
    } else if is_stack_function {
        Class::StackFunction
    } else if !change.is_own {
        Class::Earlier
    } else if is_beside {
        let is_near = is_on_stack || leads.functions.iter().any(|name| piece.mentions(name));
        if is_near { Class::Near } else { Class::Directory }
    } else if is_on_stack || leads.paths.iter().any(|outer| is_under(&change.path, outer)) {
        Class::Target
    } else {
        Class::Elsewhere
    }
}
