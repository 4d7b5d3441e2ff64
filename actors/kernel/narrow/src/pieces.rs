//! Splits a change into pieces. A piece is a group of hunks in one file that are never separated.

use std::{collections::BTreeSet, ops::Range, sync::LazyLock};

use abaci_csource::{Item, Kind, outline, words};
use abaci_git::{ChangedFile, Hunk};
use regex::bytes::Regex;

use crate::Place;

/// Hunks in one definition belong together if at most this many lines lie between them.
const NEAR_LINES: usize = 3;
/// Two hunks that share one of these words are not related for that reason.
const COMMON_WORDS: &str = "if else for while do switch case default break continue return goto \
    sizeof static inline const struct enum union unsigned int long char bool void true false NULL \
    u8 u16 u32 u64 err ret rc likely unlikely";

/// These verbs mark a name that takes or releases something, as in `dev_put` or `kfree`.
const PAIRED_VERBS: &str = "lock down up get hold put alloc free release relse destroy inc dec \
    enable disable begin start end stop open close map register acquire add del";
/// Matches the use of a member, and captures its name and the `=` of an assignment.
static MEMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)(?:->|\.)(\w+)(\s*=[^=])?").expect("valid"));

/// Where a line of a patched file comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// This is the index of the piece that added the line.
    Added(usize),
    /// This is the index of the line in the old file.
    Old(usize),
}

pub(crate) struct Pieces {
    pub(crate) files: Vec<File>,
    /// The pieces, ordered by file and then by line.
    pub(crate) list: Vec<Piece>,
}

pub(crate) struct File {
    pub(crate) change: ChangedFile,
    /// The words of the file before the change.
    pub(crate) old_words: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Piece {
    pub(crate) file: usize,
    pub(crate) hunks: Vec<Hunk>,
    /// The definitions that the piece changes, adds or removes.
    pub(crate) definitions: BTreeSet<String>,
    pub(crate) added_words: BTreeSet<String>,
    pub(crate) removed_words: BTreeSet<String>,
    /// The names that other code may use because of the added lines: new definitions, prototypes,
    /// members and constants.
    pub(crate) declared: BTreeSet<String>,
    /// Each type that the piece adds a member to, with that member.
    pub(crate) new_members: BTreeSet<(String, String)>,
    pub(crate) members_used: BTreeSet<String>,
    pub(crate) members_assigned: BTreeSet<String>,
    /// The bytes of the new file that hold the piece's definitions.
    scope: Vec<Range<usize>>,
    /// The piece's words that its definitions have both before and after the whole change.
    steady_words: BTreeSet<String>,
    /// The definitions that the piece removes, and the functions whose signature it changes.
    pub(crate) broken: BTreeSet<String>,
    /// Whether the piece changes something that is not a function, variable, type or macro. That
    /// may be an `#include`, an `#if` or a prototype.
    pub(crate) is_loose: bool,
    /// Whether the piece changes a type or a variable.
    pub(crate) is_data: bool,
    is_unbalanced: bool,
}

/// A file before or after the change.
struct Version<'a> {
    text: &'a [u8],
    /// The offset of each line, followed by the length of the text.
    starts: Vec<usize>,
    items: Vec<Item>,
}

impl File {
    pub(crate) fn is_c(&self) -> bool {
        self.change.path.ends_with(".c") || self.is_header()
    }

    pub(crate) fn is_header(&self) -> bool {
        self.change.path.ends_with(".h")
    }
}

impl Piece {
    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.added_words.contains(word) || self.removed_words.contains(word)
    }

    fn of(file: usize, hunk: &Hunk, [old, new]: &[Version<'_>; 2]) -> Self {
        let (removed, added) = (old.span(&hunk.old), new.span(&hunk.new));
        let mut piece = Self {
            file,
            hunks: vec![hunk.clone()],
            added_words: word_set(&new.text[added.clone()]),
            removed_words: word_set(&old.text[removed.clone()]),
            is_unbalanced: depth(&old.text[removed.clone()]) != depth(&new.text[added.clone()]),
            ..Self::default()
        };
        for item in old.items_in(&removed) {
            piece.definitions.insert(item.name.clone());
            let is_broken = match new.find(item) {
                Some(after) => {
                    piece.note_steady_words(
                        &old.text[item.span.clone()],
                        &new.text[after.span.clone()],
                    );
                    item.kind == Kind::Function && old.head(item) != new.head(after)
                }
                None => true,
            };
            let changes_head = removed.start < item.span.start + old.head(item).len();
            piece.broken.extend((is_broken && changes_head).then(|| item.name.clone()));
        }
        for found in MEMBER.captures_iter(&new.text[added.clone()]) {
            let member = String::from_utf8_lossy(&found[1]).into_owned();
            piece.members_assigned.extend(found.get(2).map(|_| member.clone()));
            piece.members_used.insert(member);
        }
        let mut outside = added.start;
        for item in new.items_in(&added) {
            piece.definitions.insert(item.name.clone());
            piece.declared.extend(old.find(item).is_none().then(|| item.name.clone()));
            piece.is_data |= matches!(item.kind, Kind::Type | Kind::Variable);
            let changed = item.span.start.max(added.start)..item.span.end.min(added.end);
            piece.scope.push(item.span.clone());
            if item.kind == Kind::Type {
                let words = word_set(&new.text[changed.clone()]);
                let before = old.find(item).map(|it| word_set(&old.text[it.span.clone()]));
                let members = before.iter().flat_map(|it| words.difference(it));
                piece.new_members.extend(members.map(|it| (item.name.clone(), it.clone())));
                piece.declared.extend(words);
            }
            piece.declare_loosely(&new.text[outside..changed.start.max(outside)]);
            outside = outside.max(changed.end);
        }
        piece.declare_loosely(&new.text[outside..added.end]);
        piece.is_loose |= piece.definitions.is_empty();
        piece
    }

    /// `before` and `after` are the two versions of one definition that the piece changes.
    fn note_steady_words(&mut self, before: &[u8], after: &[u8]) {
        let [before, after] = [before, after].map(words);
        let is_steady =
            |it: &&String| before.contains(&it.as_str()) && after.contains(&it.as_str());
        let steady = Vec::from_iter(self.changed_words().filter(is_steady).cloned());
        self.steady_words.extend(steady);
    }

    fn declare_loosely(&mut self, text: &[u8]) {
        let found = word_set(text);
        self.is_loose |= !found.is_empty();
        self.declared.extend(found);
    }

    /// Whether two pieces of one file may be halves of one change. For example, one takes a lock
    /// and the other drops it on an error path, which no reproducer would show to be needed.
    fn belongs_with(&self, later: &Self) -> bool {
        // Two hunks that take or release something are related by any word that they share. Other
        // hunks must share a word that is new to the definition, or that is gone from it.
        let is_pair = self.takes_or_releases() && later.takes_or_releases();
        let telling = |piece: &Self| -> BTreeSet<String> {
            let is_telling = |word: &&String| {
                !word.starts_with(|c: char| c.is_ascii_digit())
                    && !COMMON_WORDS.split(' ').any(|it| it == *word)
                    && (is_pair || !piece.steady_words.contains(*word))
            };
            piece
                .changed_words()
                .filter(is_telling)
                .map(|it| it.replace("unlock", "lock"))
                .collect()
        };
        let moves_code = |from: &Self, to: &Self| {
            let mut gone = from.removed_words.difference(&from.added_words).peekable();
            gone.peek().is_some()
                && gone.all(|it| to.added_words.contains(it) && !to.removed_words.contains(it))
        };
        let is_near = |hunk: &Hunk| {
            let gap = |it: &Hunk| {
                it.old.start.max(hunk.old.start).saturating_sub(it.old.end.min(hunk.old.end))
            };
            later.hunks.iter().any(|it| gap(it) <= NEAR_LINES)
        };
        !self.definitions.is_disjoint(&later.definitions)
            && (self.is_unbalanced
                || later.is_unbalanced
                || self.hunks.iter().any(is_near)
                || moves_code(self, later)
                || moves_code(later, self)
                || !telling(self).is_disjoint(&telling(later)))
    }

    fn changed_words(&self) -> impl Iterator<Item = &String> {
        self.added_words.symmetric_difference(&self.removed_words)
    }

    fn takes_or_releases(&self) -> bool {
        let mut parts = self.changed_words().flat_map(|it| it.split('_'));
        parts.any(|part| PAIRED_VERBS.split(' ').any(|verb| part.ends_with(verb)))
    }

    fn absorb(&mut self, other: Self) {
        self.hunks.extend(other.hunks);
        self.definitions.extend(other.definitions);
        self.added_words.extend(other.added_words);
        self.removed_words.extend(other.removed_words);
        self.declared.extend(other.declared);
        self.new_members.extend(other.new_members);
        self.members_used.extend(other.members_used);
        self.members_assigned.extend(other.members_assigned);
        self.scope.extend(other.scope);
        self.steady_words.extend(other.steady_words);
        self.broken.extend(other.broken);
        self.is_loose |= other.is_loose;
        self.is_data |= other.is_data;
        self.is_unbalanced |= other.is_unbalanced;
    }
}

impl Pieces {
    pub(crate) fn of(changes: Vec<ChangedFile>) -> Self {
        let (mut files, mut list) = (Vec::new(), Vec::new());
        for (at, change) in changes.into_iter().enumerate() {
            let file = File { old_words: word_set(&change.old), change };
            let versions = [&file.change.old, &file.change.new].map(|it| Version::of(it, &file));
            let mut own: Vec<Piece> = Vec::new();
            for hunk in &file.change.hunks {
                let mut piece = Piece::of(at, hunk, &versions);
                while let Some(related) =
                    own.iter().position(|it| !file.is_c() || it.belongs_with(&piece))
                {
                    piece.absorb(own.remove(related));
                }
                own.push(piece);
            }
            list.append(&mut own);
            files.push(file);
        }
        Self { files, list }
    }

    pub(crate) fn file_of(&self, piece: usize) -> &File {
        &self.files[self.list[piece].file]
    }

    /// Whether a definition that the piece adds lines to has this word anywhere.
    pub(crate) fn scope_has(&self, piece: usize, word: &str) -> bool {
        let text = &self.file_of(piece).change.new;
        self.list[piece].scope.iter().any(|it| words(&text[it.clone()]).contains(&word))
    }

    /// `line` counts from 1, in the file as it is with `set` applied.
    pub(crate) fn origin(&self, set: &[usize], file: usize, line: usize) -> Origin {
        let own = set.iter().filter(|at| self.list[**at].file == file);
        let mut hunks =
            Vec::from_iter(own.flat_map(|at| self.list[*at].hunks.iter().map(|it| (it, *at))));
        hunks.sort_by_key(|(hunk, _)| hunk.new.start + hunk.old.start);
        let mut line = line.saturating_sub(1);
        for (hunk, piece) in hunks {
            if line < hunk.old.start {
                break;
            } else if line < hunk.old.start + hunk.new.len() {
                return Origin::Added(piece);
            }
            line = line + hunk.old.len() - hunk.new.len();
        }
        Origin::Old(line)
    }

    /// The path and the new text of each file that the pieces change. `set` must be sorted.
    pub(crate) fn apply(&self, set: &[usize]) -> Vec<(String, Vec<u8>)> {
        let patched = |pieces: &[usize]| {
            let change = &self.file_of(pieces[0]).change;
            let [old, new] = [&change.old, &change.new]
                .map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
            let mut hunks = Vec::from_iter(pieces.iter().flat_map(|at| &self.list[*at].hunks));
            hunks.sort_by_key(|hunk| hunk.new.start + hunk.old.start);
            let (mut lines, mut kept) = (Vec::new(), 0);
            for hunk in hunks {
                lines.extend_from_slice(&old[kept..hunk.old.start]);
                lines.extend_from_slice(&new[hunk.new.clone()]);
                kept = hunk.old.end;
            }
            lines.extend_from_slice(&old[kept..]);
            (change.path.clone(), lines.concat())
        };
        set.chunk_by(|a, b| self.list[*a].file == self.list[*b].file).map(patched).collect()
    }

    pub(crate) fn places(&self, set: &[usize]) -> Vec<Place> {
        let mut places = BTreeSet::new();
        for &at in set {
            let (file, names) = (&self.file_of(at).change.path, &self.list[at].definitions);
            let names = names.iter().cloned().map(Some).chain(names.is_empty().then_some(None));
            places.extend(names.map(|definition| Place { file: file.clone(), definition }));
        }
        Vec::from_iter(places)
    }
}

impl<'a> Version<'a> {
    fn of(text: &'a [u8], file: &File) -> Self {
        let ends = text.split_inclusive(|byte| *byte == b'\n').scan(0, |end, line| {
            *end += line.len();
            Some(*end)
        });
        let mut items = if file.is_c() { outline(text).items } else { Vec::new() };
        items.retain(|item| item.kind != Kind::Include);
        Self { text, starts: [0].into_iter().chain(ends).collect(), items }
    }

    fn span(&self, lines: &Range<usize>) -> Range<usize> {
        self.starts[lines.start]..self.starts[lines.end]
    }

    /// The definitions that overlap `span`, or that surround it if it is empty.
    fn items_in(&self, span: &Range<usize>) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|it| it.span.start < span.end && span.start < it.span.end)
    }

    fn find(&self, like: &Item) -> Option<&Item> {
        self.items.iter().find(|it| it.name == like.name && it.kind == like.kind)
    }

    /// The text of a definition before its first brace.
    fn head(&self, item: &Item) -> &[u8] {
        self.text[item.span.clone()].split(|byte| *byte == b'{').next().unwrap_or_default()
    }
}

fn word_set(text: &[u8]) -> BTreeSet<String> {
    words(text).into_iter().map(str::to_owned).collect()
}

/// How many more braces the text opens than it closes.
fn depth(text: &[u8]) -> isize {
    text.iter().map(|byte| isize::from(*byte == b'{') - isize::from(*byte == b'}')).sum()
}
