//! An on-disk index of a repository's commit graph, and of the references between commit messages.
//!
//! The index is append-only, and holds all ancestors of every commit in it. So one index serves
//! every branch, a rebase adds only its new commits, and no entry ever goes stale.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Stdio,
};

use abaci_process::{Error, ProcessGroup, Result};
use rustc_hash::FxHashMap;

use super::{
    patch_ids::{PATCH_IDS_FILE, TAGGED_TIPS_FILE},
    table::{Table, append},
    touches::TOUCHES_FILE,
};
use crate::{
    Hash, Store,
    history::hashes,
    lock,
    message::{self, Relation},
    store,
};

/// Change this name whenever the file format or the message parser changes, to force a rebuild.
const DIRECTORY: &str = "fixes-2";
const MAX_TIPS: usize = 32;
const HASH_BYTES: usize = 20;
const NO_PARENT: u32 = u32::MAX >> 1;
/// A flag in a commit's first-parent column. It is set if the commit has more parents.
const IS_MERGE: u32 = 1 << 31;
const RELATIONS: [Relation; 4] =
    [Relation::Fixes, Relation::Reverts, Relation::Backports, Relation::Picks];

/// A commit's position in the index. Its ancestors always have lower positions.
pub(super) type Row = u32;

/// An abbreviated commit hash of at most 16 hex digits.
#[derive(Clone, Copy)]
pub(super) struct HashPrefix {
    bits: u64,
    pub(super) digits: u32,
}

/// A [`message::Mention`] as the index stores it: a reference from the commit `from` to another.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub(super) from: Row,
    pub(super) relation: Relation,
    pub(super) name: HashPrefix,
    /// The digest of the quoted subject, or 0 if no subject is quoted.
    pub(super) subject: u32,
}

pub(crate) struct Index {
    pub(super) directory: PathBuf,
    /// Columns: the first 32 bits of the hash, the digest of the subject, and the first parent's
    /// row.
    commits: Table<3>,
    /// Columns: the row of a merge, and the row of one of its parents other than the first.
    merges: Table<2>,
    /// Columns: the row of the referring commit, the high and low halves of the hash prefix, the
    /// prefix's digit count packed with the relation, and the digest of the quoted subject.
    links: Table<5>,
    hashes: File,
    tips: Vec<Hash>,
    _lock: File,
}

/// A commit read from `git rev-list` that is not yet in the index. `parents` and `links` are ranges
/// in lists that all new commits share.
struct NewCommit {
    hash: Hash,
    subject: u32,
    parents: std::ops::Range<usize>,
    links: std::ops::Range<usize>,
}

impl HashPrefix {
    fn from_digits(digits: &[u8]) -> Self {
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

    fn matches(self, other: Self) -> bool {
        let digits = self.digits.min(other.digits);
        digits > 0 && (self.bits ^ other.bits) >> (64 - 4 * digits) == 0
    }

    /// The range of 32-bit values that start with this prefix's first `digits` hex digits.
    fn span(self, digits: u32) -> std::ops::RangeInclusive<u32> {
        let (first, free) =
            ((self.bits >> 32) as u32, u32::MAX.unbounded_shr(4 * digits.min(self.digits)));
        first & !free..=first | free
    }
}

/// Hashes a normalized subject with FNV-1a. An empty subject gives 0. The hash is stored on disk,
/// so it is implemented here, where no library upgrade can change it.
pub fn digest(subject: impl Iterator<Item = u8>) -> u32 {
    let step = |digest: Option<u32>, byte| {
        Some((digest.unwrap_or(0x811c_9dc5) ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    };
    subject.fold(None, step).unwrap_or(0)
}

impl Index {
    /// Opens the index and adds any new commits up to `tips`. The index stays locked until dropped.
    pub(super) fn open(store: &Store, tips: &[Hash]) -> Result<Self> {
        // Deepening a shallow clone gives parents to commits that had none, so each shallow
        // boundary gets its own index.
        let common_dir = store.history_dir();
        let shallow = fs::read(common_dir.join("shallow")).unwrap_or_default();
        let name = store::digest(&[common_dir.as_os_str().as_encoded_bytes(), &shallow].concat());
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
        let is_intact = [tables.0.len(), tables.1.len(), tables.2.len()] == counts
            && file.metadata().is_ok_and(|it| it.len() >= (counts[0] * HASH_BYTES) as u64);
        if !is_intact || counts[0] == 0 {
            (tables, known) = (read([0; 3]), Vec::new());
            for name in ["manifest", PATCH_IDS_FILE, TAGGED_TIPS_FILE, TOUCHES_FILE] {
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
                    .map(HashPrefix::from_digits),
            );
            // Ignore the tags in a merge's message, since it only summarizes the merged commits.
            if parents.len() <= first_parent + 1 {
                links.extend(message::mentions(text).into_iter().map(|it| {
                    let HashPrefix { bits, digits } = HashPrefix::from_digits(it.hash);
                    [
                        0,
                        (bits >> 32) as u32,
                        bits as u32,
                        digits << 8 | it.relation as u32,
                        digest(it.subject.into_iter()),
                    ]
                }));
            }
            let subject = digest(message::normalize_subject(message::subject(text)));
            listed.push(NewCommit {
                hash,
                subject,
                parents: first_parent..parents.len(),
                links: first_link..links.len(),
            });
        })?;
        // git lists already indexed commits again if it no longer has the old tip that led to them.
        listed.retain(|it| self.len() == 0 || self.row(it.hash).is_none());
        let first = self.len() as Row;
        let places: FxHashMap<u64, Row> =
            listed.iter().map(|it| HashPrefix::of(it.hash).bits).zip(0..).collect();
        let places = Vec::from_iter(parents.iter().map(|name| places.get(&name.bits).copied()));
        let (order, rows) = parents_first(&listed, &places, first);
        let (mut commits, mut merges, mut ordered, mut hashes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (commit, row) in order.into_iter().zip(first..) {
            let find = |at: usize| {
                places[at]
                    .map(|place| rows[place as usize])
                    .or_else(|| self.with_prefix(parents[at]).pop())
            };
            let mut parents = commit.parents.clone().filter_map(find);
            let (parent, others) = (parents.next().unwrap_or(NO_PARENT), merges.len());
            merges.extend(parents.map(|parent| [row, parent]));
            let key = (HashPrefix::of(commit.hash).bits >> 32) as u32;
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
        self.tips.truncate(MAX_TIPS);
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
        // The file's length was checked under the lock, so the read should not fail. If it does,
        // the all-zero hash matches no commit.
        let _ = self.hashes.read_exact_at(&mut bytes, u64::from(row) * HASH_BYTES as u64);
        Hash::from_bytes(&bytes).unwrap_or(Hash::ZERO_SHA1)
    }

    pub(super) fn row(&self, hash: Hash) -> Option<Row> {
        self.with_prefix(HashPrefix::of(hash)).pop()
    }

    pub(super) fn with_prefix(&self, name: HashPrefix) -> Vec<Row> {
        let mut rows =
            if name.digits == 0 { Vec::new() } else { self.commits.find(0, name.span(8)) };
        rows.retain(|row| name.matches(HashPrefix::of(self.hash(*row))));
        rows
    }

    pub(super) fn subject(&self, row: Row) -> u32 {
        self.commits.row(row)[1]
    }

    pub(super) fn with_subject(&self, digest: u32) -> Vec<Row> {
        if digest == 0 { Vec::new() } else { self.commits.find(1, digest..=digest) }
    }

    /// Whether the commit has exactly one parent.
    pub(super) fn has_one_parent(&self, row: Row) -> bool {
        self.commits.row(row)[2] < NO_PARENT
    }

    /// For each row, whether the commit is `tip` or one of its ancestors.
    pub(super) fn ancestors(&self, tip: Row) -> Vec<bool> {
        let (mut ancestors, mut open) = (vec![false; self.len()], vec![tip]);
        while let Some(mut row) = open.pop() {
            while ancestors.get(row as usize) == Some(&false) {
                ancestors[row as usize] = true;
                let parent = self.commits.row(row)[2];
                if parent & IS_MERGE != 0 {
                    open.extend(self.merges.starting_with(row).map(|at| self.merges.row(at)[1]));
                }
                row = parent & !IS_MERGE;
            }
        }
        ancestors
    }

    fn link(&self, at: u32) -> Link {
        let [from, high, low, kind, subject] = self.links.row(at);
        let name = HashPrefix {
            bits: u64::from(high) << 32 | u64::from(low),
            digits: (kind >> 8).min(16),
        };
        Link { from, relation: RELATIONS[kind as usize % RELATIONS.len()], name, subject }
    }

    /// All links, ordered by the row of the commit that they come from.
    pub(super) fn links(&self) -> impl Iterator<Item = Link> {
        (0..self.links.len() as u32).map(|at| self.link(at))
    }

    pub(super) fn links_from(&self, row: Row) -> impl Iterator<Item = Link> {
        self.links.starting_with(row).map(|at| self.link(at))
    }

    pub(super) fn links_to(&self, name: HashPrefix) -> impl Iterator<Item = Link> {
        let found = if name.digits == 0 { Vec::new() } else { self.links.find(1, name.span(5)) };
        found.into_iter().map(|at| self.link(at)).filter(move |link| link.name.matches(name))
    }

    pub(super) fn links_quoting(&self, subject: u32) -> impl Iterator<Item = Link> {
        let found = if subject == 0 { Vec::new() } else { self.links.find(4, subject..=subject) };
        found.into_iter().map(|at| self.link(at))
    }
}

/// Sorts `listed` so that parents come before their children. git's date order is not enough, since
/// a wrong clock can break it. `places` has each parent's position in `listed`. Returns the sorted
/// commits, and the row assigned to each position in `listed`.
fn parents_first<'a>(
    listed: &'a [NewCommit],
    places: &[Option<u32>],
    first: Row,
) -> (Vec<&'a NewCommit>, Vec<Row>) {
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

/// Calls `each` with the hash, parents and message of every commit that is reachable from `tips`
/// but not from `known`.
fn walk(
    store: &Store,
    tips: &[Hash],
    known: &[Hash],
    mut each: impl FnMut(Hash, &[u8], &[u8]),
) -> Result<()> {
    let mut git = store.git();
    git.args(["rev-list", "--ignore-missing", "--parents", "--format=%B%x00"]);
    git.args(tips.iter().map(Hash::to_string)).arg("--not").args(known.iter().map(Hash::to_string));
    let mut group = ProcessGroup::spawn(
        git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        &store.cancel,
    )?;
    let (Some(output), Some(mut errors)) = (group.child.stdout.take(), group.child.stderr.take())
    else {
        return Err(Error::cancelled());
    };
    let stderr = std::thread::spawn(move || {
        let mut stderr = String::new();
        errors.read_to_string(&mut stderr).map(|_| stderr)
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
    let stderr = stderr.join().ok().and_then(|it| it.ok()).unwrap_or_default();
    if succeeded { Ok(()) } else { Err(store.damaged(stderr.trim())) }
}
