//! Which pieces compile only together. This is read from the source first, and then corrected from
//! the errors of each failed build.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use abaci_git::split;

use crate::{
    build_errors::{self, Lesson},
    pieces::Pieces,
};

/// A function with one of these words in its name gives an object its first values.
const SET_UP_WORDS: [&str; 5] = ["init", "alloc", "create", "new", "setup"];

pub(crate) struct Needs {
    /// For each piece, the pieces that it cannot be applied without.
    direct: Vec<BTreeSet<usize>>,
    /// The pieces that broke a build, and for which no cure was found.
    banned: BTreeSet<usize>,
}

/// Whether a name is unlikely to mean two things in two files.
fn is_distinctive(word: &str) -> bool {
    word.len() >= 6 && word.contains('_')
}

impl Needs {
    pub(crate) fn of(pieces: &Pieces) -> Self {
        let mut mentioning = BTreeMap::<&str, Vec<usize>>::new();
        for (at, piece) in pieces.list.iter().enumerate() {
            for word in piece.added_words.union(&piece.removed_words) {
                mentioning.entry(word).or_default().push(at);
            }
        }
        // A line outside any definition may only use a name. It is new if no old file has it.
        let old_words =
            HashSet::<&String>::from_iter(pieces.files.iter().flat_map(|it| &it.old_words));
        let is_in_header = |word: &str| {
            let mut all = mentioning.get(word).into_iter().flatten();
            all.any(|at| pieces.file_of(*at).is_header() && pieces.list[*at].is_loose)
        };
        let mut direct = vec![BTreeSet::new(); pieces.list.len()];
        for (at, piece) in pieces.list.iter().enumerate() {
            let file = &pieces.files[piece.file];
            // The other pieces that mention a name of this piece, and can see its definition.
            let users = |word: &str| {
                let is_shared = is_distinctive(word)
                    && (file.is_header() || piece.definitions.contains(word) && is_in_header(word));
                let all = mentioning.get(word).into_iter().flatten().copied();
                all.filter(move |it| {
                    *it != at && (is_shared || pieces.list[*it].file == piece.file)
                })
            };
            for word in piece.declared.difference(&file.old_words).filter(|_| file.is_c()) {
                let is_new_use = |it: &usize| {
                    pieces.list[*it].added_words.contains(word)
                        && (pieces.list[*it].file == piece.file || !old_words.contains(word))
                        && !pieces.file_of(*it).old_words.contains(word)
                };
                for user in users(word).filter(is_new_use) {
                    direct[user].insert(at);
                    // A new member or variable compiles without its initialisation, but needs it.
                    let mut words = pieces.list[user].added_words.iter();
                    if piece.is_data
                        && words.any(|it| it.split('_').any(|it| it.eq_ignore_ascii_case("init")))
                    {
                        direct[at].insert(user);
                    }
                }
            }
            // A member may have a common name, so its user must also name the type.
            for (owner, member) in &piece.new_members {
                let is_user = |it: &&usize| {
                    pieces.list[**it].members_used.contains(member)
                        && (file.is_header() || pieces.list[**it].file == piece.file)
                        && pieces.scope_has(**it, owner)
                };
                for &user in mentioning.get(member.as_str()).into_iter().flatten().filter(is_user) {
                    direct[user].insert(at);
                    if pieces.list[user].members_assigned.contains(member)
                        && pieces.list[user].definitions.iter().any(|it| sets_up(it))
                    {
                        direct[at].insert(user);
                    }
                }
            }
            for word in &piece.broken {
                let users = Vec::from_iter(users(word));
                let is_kept = piece.added_words.contains(word);
                direct[at].extend(&users);
                // A call needs the new signature. The removal of the only call to a function needs
                // the removal of the function, which would otherwise be unused.
                if is_kept || users.len() == 1 {
                    users.iter().for_each(|user| _ = direct[*user].insert(at));
                }
            }
            if file.change.old.is_empty() {
                let (directory, name) = split(&file.change.path);
                let stem = name.split('.').next().unwrap_or(name);
                for &other in mentioning.get(stem).into_iter().flatten() {
                    let place = split(&pieces.file_of(other).change.path);
                    if file.is_header() && pieces.list[other].is_loose {
                        direct[other].insert(at);
                    } else if place == (directory, "Makefile") {
                        direct[at].insert(other);
                        direct[other].insert(at);
                    }
                }
            }
        }
        Self { direct, banned: BTreeSet::new() }
    }

    /// The sorted set of `roots` and all that they need. A root that needs a banned piece is left
    /// out.
    pub(crate) fn closure(&self, roots: &[usize]) -> Vec<usize> {
        let mut set = BTreeSet::new();
        for &root in roots {
            let (mut own, mut open) = (BTreeSet::new(), vec![root]);
            while let Some(at) = open.pop() {
                if !set.contains(&at) && own.insert(at) {
                    open.extend(&self.direct[at]);
                }
            }
            if own.is_disjoint(&self.banned) {
                set.extend(own);
            }
        }
        Vec::from_iter(set)
    }

    /// Learns from the output of a failed build of `set`. Returns whether the next closure of the
    /// same roots will differ.
    pub(crate) fn learn(&mut self, pieces: &Pieces, set: &[usize], output: &str) -> bool {
        let is_absent = |at: &usize| set.binary_search(at).is_err() && !self.banned.contains(at);
        let absent = Vec::from_iter((0..pieces.list.len()).filter(is_absent));
        let lessons = build_errors::lessons(pieces, set, &absent, output);
        for Lesson { blamed, cure } in &lessons {
            match cure.is_empty() {
                true => self.banned.extend(blamed),
                false => blamed.iter().for_each(|at| self.direct[*at].extend(cure)),
            }
        }
        !lessons.is_empty()
    }
}

fn sets_up(name: &str) -> bool {
    name.split('_').any(|word| SET_UP_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it)))
}
