//! Lists of names for people to read.

use abaci_messages::{Text, ToArgument, message};

const MAX_NAMES: usize = 24;

/// Lists the first names, and only counts the rest of a long list.
pub fn abridged(names: &[impl ToArgument]) -> Text {
    match names.split_at_checked(MAX_NAMES).filter(|(_, rest)| !rest.is_empty()) {
        Some((names, rest)) => message!(and_more, names, count = rest.len()),
        None => message!(list, items = names),
    }
}
