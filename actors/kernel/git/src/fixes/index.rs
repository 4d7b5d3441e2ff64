//! The graph of a repository's commits and what their messages say of each other, kept on disk.
//!
//! It only grows, and holds all that is behind each of its commits. So one index serves every
//! branch, a rebase costs only its new commits, and nothing in it goes stale.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Stdio,
};

use abaci_process::{Error, Group, Result};
use rustc_hash::FxHashMap;

use super::table::{Table, append};
use crate::{
    Hash, Store,
    history::hashes,
    lock,
    message::{self, Relation},
    store,
};

/// A change to the files or to how messages are read takes a new name, and so builds a new index.
const DIRECTORY: &str = "fixes-1";
const MOST_TIPS: usize = 32;
const HASH_BYTES: usize = 20;
const NO_PARENT: u32 = u32::MAX >> 1;
/// Set in a commit's first parent if it has more.
const IS_MERGE: u32 = 1 << 31;
const RELATIONS: [Relation; 4] =
    [Relation::Fixes, Relation::Reverts, Relation::Backports, Relation::Picks];

/// A commit's place in the index. Its ancestors have lower ones.
pub(super) type Row = u32;

/// Up to the first 16 digits of a hash.
#[derive(Clone, Copy)]
pub(super) struct Name {
    bits: u64,
    pub(super) digits: u32,
}

/// A [`message::Mention`].
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub(super) from: Row,
    pub(super) relation: Relation,
    pub(super) name: Name,
    /// The digest of its subject, or 0.
    pub(super) subject: u32,
}

pub(super) struct Index {
    pub(super) directory: PathBuf,
    /// The first 32 bits of the hash, the digest of the subject, and the first parent.
    commits: Table<3>,
    /// A merge and one of its other parents.
    merges: Table<2>,
    /// The commit, the name's two halves, its digits with the relation, and the subject's digest.
    links: Table<5>,
    hashes: File,
    tips: Vec<Hash>,
    _lock: File,
}

/// A commit as git lists it, with its parents by their first 64 bits.
struct Listed {
    hash: Hash,
    subject: u32,
    parents: std::ops::Range<usize>,
    links: std::ops::Range<usize>,
}

impl Name {
    fn of_digits(digits: &[u8]) -> Self {
        let digits = &digits[..digits.len().min(16)];
        let value = |digit: &u8| u64::from(char::from(*digit).to_digit(16).unwrap_or(0));
        let bits = digits.iter().fold(0, |bits, digit| bits << 4 | value(digit));
        Self { bits: bits.unbounded_shl(64 - 4 * digits.len() as u32), digits: digits.len() as u32 }
    }

    pub(super) fn of(hash: Hash) -> Self {
        Self {
            bits: hash.as_bytes()[..8].iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)),
            digits: 16,
        }
    }

    fn agrees(self, other: Self) -> bool {
        let digits = self.digits.min(other.digits);
        digits > 0 && (self.bits ^ other.bits) >> (64 - 4 * digits) == 0
    }

    /// The values of the first 32 bits that agree with so many of its digits.
    fn span(self, digits: u32) -> std::ops::RangeInclusive<u32> {
        let (first, free) =
            ((self.bits >> 32) as u32, u32::MAX.unbounded_shr(4 * digits.min(self.digits)));
        first & !free..=first | free
    }
}

/// FNV-1a, which no release of a library can change. An empty subject has 0.
pub fn digest(plain: impl Iterator<Item = u8>) -> u32 {
    let step = |digest: Option<u32>, byte| {
        Some((digest.unwrap_or(0x811c_9dc5) ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    };
    plain.fold(None, step).unwrap_or(0)
}

impl Index {
    /// Brings the index up to `tips`, and has it to itself for as long as it lives.
    pub(super) fn open(store: &Store, tips: &[Hash]) -> Result<Self> {
        // Deepening a shallow clone gives parents to commits that had none.
        let common = store.common();
        let shallow = fs::read(common.join("shallow")).unwrap_or_default();
        let name = store::digest(&[common.as_os_str().as_encoded_bytes(), &shallow].concat());
        let directory = store.cache.join(DIRECTORY).join(format!("{name:.16}"));
        fs::create_dir_all(&directory).map_err(Error::file(&directory))?;
        let _lock = lock(&directory.join("lock"), &store.cancel)?;

        let path = directory.join("hashes");
        let file = File::options().create(true).append(true).read(true).open(&path);
        let file = file.map_err(Error::file(&path))?;
        let manifest = fs::read_to_string(directory.join("manifest")).unwrap_or_default();
        let (counts, known) = manifest.split_once('\n').unwrap_or_default();
        let mut counts = counts.split(' ').map(|count| count.parse().unwrap_or(0));
        let counts: [usize; 3] = std::array::from_fn(|_| counts.next().unwrap_or(0));
        let read = |[commits, merges, links]: [usize; 3]| {
            let path = |name| directory.join(name);
            (
                Table::read(&path("commits"), commits),
                Table::read(&path("merges"), merges),
                Table::read(&path("links"), links),
            )
        };
        let (mut tables, mut known) = (read(counts), Vec::from_iter(hashes(known)));
        let is_whole = [tables.0.len(), tables.1.len(), tables.2.len()] == counts
            && file.metadata().is_ok_and(|it| it.len() >= (counts[0] * HASH_BYTES) as u64);
        if !is_whole || counts[0] == 0 {
            (tables, known) = (read([0; 3]), Vec::new());
            for name in ["manifest", super::prints::PRINTS, super::prints::PRINTED] {
                let _ = fs::remove_file(directory.join(name));
            }
        }
        let (commits, merges, links) = tables;
        let mut index =
            Self { directory, commits, merges, links, hashes: file, tips: known, _lock };
        if tips.iter().any(|tip| index.row(*tip).is_none()) {
            index.update(store, tips)?;
        }
        Ok(index)
    }

    fn update(&mut self, store: &Store, tips: &[Hash]) -> Result<()> {
        let (mut listed, mut parents, mut links) = (Vec::new(), Vec::new(), Vec::new());
        walk(store, tips, &self.tips, |hash, own_parents, text| {
            let (first_parent, first_link) = (parents.len(), links.len());
            parents.extend(
                own_parents
                    .split(|byte| *byte == b' ')
                    .filter(|it| !it.is_empty())
                    .map(Name::of_digits),
            );
            // A merge's message sums up those of its commits.
            if parents.len() <= first_parent + 1 {
                links.extend(message::mentions(text).into_iter().map(|it| {
                    let Name { bits, digits } = Name::of_digits(it.hash);
                    [
                        0,
                        (bits >> 32) as u32,
                        bits as u32,
                        digits << 8 | it.relation as u32,
                        digest(it.subject.into_iter()),
                    ]
                }));
            }
            let subject = digest(message::plain(message::subject(text)));
            listed.push(Listed {
                hash,
                subject,
                parents: first_parent..parents.len(),
                links: first_link..links.len(),
            });
        })?;
        // git lists them again if it has lost the tip that they were behind.
        listed.retain(|it| self.len() == 0 || self.row(it.hash).is_none());
        let first = self.len() as Row;
        let places: FxHashMap<u64, Row> =
            listed.iter().map(|it| Name::of(it.hash).bits).zip(0..).collect();
        let places = Vec::from_iter(parents.iter().map(|name| places.get(&name.bits).copied()));
        let (order, rows) = parents_first(&listed, &places, first);
        let (mut commits, mut merges, mut ordered, mut hashes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (commit, row) in order.into_iter().zip(first..) {
            let find = |at: usize| {
                places[at]
                    .map(|place| rows[place as usize])
                    .or_else(|| self.named(parents[at]).pop())
            };
            let mut parents = commit.parents.clone().filter_map(find);
            let (parent, others) = (parents.next().unwrap_or(NO_PARENT), merges.len());
            merges.extend(parents.map(|parent| [row, parent]));
            let key = (Name::of(commit.hash).bits >> 32) as u32;
            commits.push([
                key,
                commit.subject,
                if merges.len() > others { parent | IS_MERGE } else { parent },
            ]);
            ordered.extend(
                links[commit.links.clone()].iter().map(|[_, a, b, c, d]| [row, *a, *b, *c, *d]),
            );
            hashes.extend_from_slice(commit.hash.as_bytes());
        }
        self.tips.splice(..0, tips.iter().copied());
        self.tips.truncate(MOST_TIPS);
        let directory = self.directory.clone();
        let mut write = || {
            append(&directory.join("hashes"), first as usize * HASH_BYTES, &hashes)?;
            self.commits.extend(&directory.join("commits"), &commits)?;
            self.merges.extend(&directory.join("merges"), &merges)?;
            self.links.extend(&directory.join("links"), &ordered)?;
            let tips = String::from_iter(self.tips.iter().map(|tip| format!("{tip}\n")));
            fs::write(
                directory.join("next"),
                format!(
                    "{} {} {}\n{tips}",
                    self.commits.len(),
                    self.merges.len(),
                    self.links.len()
                ),
            )?;
            fs::rename(directory.join("next"), directory.join("manifest"))
        };
        write().map_err(Error::file(&directory))
    }

    pub(super) fn len(&self) -> usize {
        self.commits.len()
    }

    pub(super) fn hash(&self, row: Row) -> Hash {
        let mut bytes = [0; HASH_BYTES];
        // The file was long enough when it was opened, under the lock. A hash of zeros names nothing.
        let _ = self.hashes.read_exact_at(&mut bytes, u64::from(row) * HASH_BYTES as u64);
        Hash::from_bytes(&bytes).unwrap_or(Hash::ZERO_SHA1)
    }

    pub(super) fn row(&self, hash: Hash) -> Option<Row> {
        self.named(Name::of(hash)).pop()
    }

    pub(super) fn named(&self, name: Name) -> Vec<Row> {
        let mut rows =
            if name.digits == 0 { Vec::new() } else { self.commits.find(0, name.span(8)) };
        rows.retain(|row| name.agrees(Name::of(self.hash(*row))));
        rows
    }

    pub(super) fn subject(&self, row: Row) -> u32 {
        self.commits.row(row)[1]
    }

    pub(super) fn with_subject(&self, digest: u32) -> Vec<Row> {
        if digest == 0 { Vec::new() } else { self.commits.find(1, digest..=digest) }
    }

    /// Whether it has exactly one parent.
    pub(super) fn is_patch(&self, row: Row) -> bool {
        self.commits.row(row)[2] < NO_PARENT
    }

    /// For each commit, whether it is `tip` or behind it.
    pub(super) fn behind(&self, tip: Row) -> Vec<bool> {
        let (mut behind, mut open) = (vec![false; self.len()], vec![tip]);
        while let Some(mut row) = open.pop() {
            while behind.get(row as usize) == Some(&false) {
                behind[row as usize] = true;
                let parent = self.commits.row(row)[2];
                if parent & IS_MERGE != 0 {
                    open.extend(self.merges.starting_with(row).map(|at| self.merges.row(at)[1]));
                }
                row = parent & !IS_MERGE;
            }
        }
        behind
    }

    fn link(&self, at: u32) -> Link {
        let [from, high, low, kind, subject] = self.links.row(at);
        let name =
            Name { bits: u64::from(high) << 32 | u64::from(low), digits: (kind >> 8).min(16) };
        Link { from, relation: RELATIONS[kind as usize % RELATIONS.len()], name, subject }
    }

    /// In the order of their commits.
    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        (0..self.links.len() as u32).map(|at| self.link(at))
    }

    pub(super) fn links_from(&self, row: Row) -> impl Iterator<Item = Link> {
        self.links.starting_with(row).map(|at| self.link(at))
    }

    pub(super) fn links_to(&self, name: Name) -> impl Iterator<Item = Link> {
        let found = if name.digits == 0 { Vec::new() } else { self.links.find(1, name.span(5)) };
        found.into_iter().map(|at| self.link(at)).filter(move |link| link.name.agrees(name))
    }

    pub(super) fn links_quoting(&self, subject: u32) -> impl Iterator<Item = Link> {
        let found = if subject == 0 { Vec::new() } else { self.links.find(4, subject..=subject) };
        found.into_iter().map(|at| self.link(at))
    }
}

/// git lists by date, in which a wrong clock puts a parent before its child. `places` has each
/// parent's place in `listed`. It gives the commits oldest first, and the row of each place.
fn parents_first<'a>(
    listed: &'a [Listed],
    places: &[Option<u32>],
    first: Row,
) -> (Vec<&'a Listed>, Vec<Row>) {
    let (mut order, mut rows, mut open) = (Vec::new(), vec![NO_PARENT; listed.len()], Vec::new());
    for start in (0..listed.len()).rev() {
        open.push(start);
        while let Some(&at) = open.last() {
            let mut parents = places[listed[at].parents.clone()].iter().flatten();
            if let Some(parent) = parents.find(|it| rows[**it as usize] == NO_PARENT) {
                open.push(*parent as usize);
            } else if open.pop().is_some() && rows[at] == NO_PARENT {
                rows[at] = first + order.len() as Row;
                order.push(&listed[at]);
            }
        }
    }
    (order, rows)
}

/// Shows `each` the hash, parents and message of the commits that `tips` have and `known` lack.
fn walk(
    store: &Store,
    tips: &[Hash],
    known: &[Hash],
    mut each: impl FnMut(Hash, &[u8], &[u8]),
) -> Result<()> {
    let mut git = store.git();
    git.args(["rev-list", "--ignore-missing", "--parents", "--format=%B%x00"]);
    git.args(tips.iter().map(Hash::to_string)).arg("--not").args(known.iter().map(Hash::to_string));
    let mut group = Group::spawn(
        git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        &store.cancel,
    )?;
    let (Some(output), Some(mut errors)) = (group.child.stdout.take(), group.child.stderr.take())
    else {
        return Err(Error::cancelled());
    };
    let complaint = std::thread::spawn(move || {
        let mut complaint = String::new();
        errors.read_to_string(&mut complaint).map(|_| complaint)
    });
    let (mut output, mut record) = (BufReader::with_capacity(1 << 20, output), Vec::new());
    while output.read_until(0, &mut record).is_ok_and(|read| read > 0) {
        let text = record
            .trim_ascii_start()
            .strip_prefix(b"commit ")
            .and_then(|it| it.strip_suffix(b"\0"));
        if let Some((heading, message)) =
            text.and_then(|it| Some(it.split_at(memchr::memchr(b'\n', it)?)))
            && let Some((hash, parents)) = heading.split_at_checked(2 * HASH_BYTES)
            && let Some(hash) = str::from_utf8(hash).ok().and_then(|it| it.parse().ok())
        {
            each(hash, parents, &message[1..]);
        }
        record.clear();
    }
    let succeeded = group.child.wait().is_ok_and(|status| status.success());
    store.cancel.check()?;
    let complaint = complaint.join().ok().and_then(|it| it.ok()).unwrap_or_default();
    if succeeded { Ok(()) } else { Err(store.damaged(complaint.trim())) }
}
