//! What a commit changes in each file, and where another tree has that file.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    path::Path,
    rc::Rc,
};

use git2::{FileMode, Repository, Tree, TreeEntry, TreeWalkMode, TreeWalkResult};
use rustc_hash::FxHashMap;

use crate::{
    Hash,
    features::{FeatureChange, Features},
    join, split,
};

pub(crate) type Git2Result<T> = Result<T, git2::Error>;

/// The features of this many versions of files are kept, to limit memory use.
const MAX_CACHED_FILES: usize = 1024;
/// How many files are compared with one that the tree may have under another name.
const MAX_NAMESAKES: usize = 64;

/// A file, a link or a submodule in a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) id: Hash,
    pub(crate) mode: FileMode,
}

/// The change to one file. The two paths differ only if the commit renames the file.
pub(crate) struct Edit {
    pub(crate) old_path: String,
    pub(crate) new_path: String,
    pub(crate) old: Option<Entry>,
    pub(crate) new: Option<Entry>,
}

impl Entry {
    /// A directory is no entry.
    fn of(entry: &TreeEntry<'_>) -> Option<Self> {
        let mut modes =
            [FileMode::Blob, FileMode::BlobExecutable, FileMode::Link, FileMode::Commit]
                .into_iter();
        Some(Self {
            id: entry.id(),
            mode: modes.find(|mode| i32::from(*mode) == entry.filemode())?,
        })
    }
}

impl Edit {
    /// Whether the file is in one of the kernel's languages.
    pub(crate) fn is_to_source(&self) -> bool {
        [".c", ".h", ".S", ".rs"].iter().any(|suffix| self.new_path.ends_with(suffix))
    }
}

/// The files of one commit, as the commits of another branch name them.
pub(crate) struct TreeFiles {
    pub(crate) repo: Repository,
    pub(crate) tip: Hash,
    paths: OnceCell<Vec<String>>,
    /// For a path that the tree lacks, the path where it has that file.
    moved: RefCell<FxHashMap<String, Option<String>>>,
    features: RefCell<FxHashMap<Option<Hash>, Rc<Features>>>,
}

impl TreeFiles {
    pub(crate) fn new(repo: Repository, tip: Hash) -> Self {
        Self {
            repo,
            tip,
            paths: OnceCell::new(),
            moved: RefCell::default(),
            features: RefCell::default(),
        }
    }

    /// What a commit changes, compared with its first parent.
    pub(crate) fn edits(&self, commit: Hash) -> Git2Result<Vec<Edit>> {
        let commit = self.repo.find_commit(commit)?;
        let parent = commit.parents().next().map(|it| it.tree()).transpose()?;
        let mut edits = Vec::new();
        self.compare("", [parent, Some(commit.tree()?)], &mut edits)?;
        self.join_renames(edits)
    }

    /// libgit2's own diff is not used, because it also walks the directories that are the same.
    fn compare(
        &self,
        directory: &str,
        trees: [Option<Tree<'_>>; 2],
        edits: &mut Vec<Edit>,
    ) -> Git2Result<()> {
        let mut changed = BTreeMap::<Vec<u8>, [Option<TreeEntry<'_>>; 2]>::new();
        for (side, tree) in trees.iter().enumerate() {
            for entry in tree.iter().flat_map(Tree::iter) {
                let twin =
                    trees[1 - side].as_ref().and_then(|it| it.get_name_bytes(entry.name_bytes()));
                if twin.is_none_or(|it| (it.id(), it.filemode()) != (entry.id(), entry.filemode()))
                {
                    let name = entry.name_bytes().into();
                    changed.entry(name).or_default()[side] = Some(entry);
                }
            }
        }
        for (name, sides) in changed {
            let path = join(directory, &String::from_utf8_lossy(&name));
            let [old, new] = sides.each_ref().map(|it| it.as_ref().and_then(Entry::of));
            let [old_tree, new_tree] = sides.map(|it| {
                it.filter(|it| Entry::of(it).is_none())
                    .map(|it| self.repo.find_tree(it.id()))
                    .transpose()
            });
            self.compare(&path, [old_tree?, new_tree?], edits)?;
            if old != new {
                edits.push(Edit { old_path: path.clone(), new_path: path, old, new });
            }
        }
        Ok(())
    }

    /// Makes one edit of a deleted file and a new file that is like it.
    fn join_renames(&self, mut edits: Vec<Edit>) -> Git2Result<Vec<Edit>> {
        let mut deleted = Vec::from_iter(edits.extract_if(.., |it| it.new.is_none()));
        let may_compare_all = deleted.len() <= MAX_NAMESAKES;
        for added in edits.iter_mut().filter(|it| it.old.is_none()) {
            let mut best = None;
            for (at, other) in deleted.iter().enumerate() {
                if may_compare_all || split(&other.old_path).1 == split(&added.new_path).1 {
                    let likeness = self.features(other.old)?.likeness(&*self.features(added.new)?);
                    best = best.max(likeness.map(|shared| (shared, at)));
                }
            }
            if let Some((_, at)) = best {
                Edit { old_path: added.old_path, old: added.old, .. } = deleted.swap_remove(at);
            }
        }
        edits.append(&mut deleted);
        Ok(edits)
    }

    pub(crate) fn entry(&self, commit: Hash, path: &str) -> Git2Result<Option<Entry>> {
        let found = self.repo.find_commit(commit)?.tree()?.get_path(Path::new(path)).ok();
        Ok(found.as_ref().and_then(Entry::of))
    }

    /// The text of an entry. A submodule, or no entry, has none.
    pub(crate) fn text(&self, entry: Option<Entry>) -> Git2Result<Vec<u8>> {
        let blob = entry.filter(|it| it.mode != FileMode::Commit);
        blob.map_or(Ok(Vec::new()), |it| Ok(self.repo.find_blob(it.id)?.content().into()))
    }

    pub(crate) fn features(&self, entry: Option<Entry>) -> Git2Result<Rc<Features>> {
        let (id, mut cache) = (entry.map(|it| it.id), self.features.borrow_mut());
        if let Some(known) = cache.get(&id) {
            return Ok(known.clone());
        } else if cache.len() >= MAX_CACHED_FILES {
            cache.clear();
        }
        let features = Rc::new(Features::of(&self.text(entry)?));
        cache.insert(id, features.clone());
        Ok(features)
    }

    pub(crate) fn changes(&self, edit: &Edit) -> Git2Result<Vec<FeatureChange>> {
        Ok(self.features(edit.old)?.changes_to(&*self.features(edit.new)?))
    }

    /// Where the tree has the file that `commit` edits. If either side has moved the file, it is
    /// looked for among the files with the same name or in the same directory.
    pub(crate) fn locate(&self, commit: Hash, edit: &Edit) -> Git2Result<Option<String>> {
        let path = &edit.old_path;
        if self.entry(self.tip, path)?.is_some() {
            return Ok(Some(path.clone()));
        } else if edit.old.is_none() {
            return Ok(None);
        } else if let Some(known) = self.moved.borrow().get(path) {
            return Ok(known.clone());
        }
        let ((directory, name), own) = (split(path), self.features(edit.old)?);
        let mut namesakes = Vec::new();
        for other in
            self.paths()?.iter().filter(|it| split(it).0 == directory || split(it).1 == name)
        {
            namesakes.extend(self.entry(commit, other)?.is_none().then_some(other));
        }
        namesakes.sort_by_key(|it| split(it).1 != name);
        let mut best = None;
        for other in namesakes.into_iter().take(MAX_NAMESAKES) {
            let likeness = self.features(self.entry(self.tip, other)?)?.likeness(&own);
            best = best.max(likeness.map(|shared| (shared, other)));
        }
        let found = best.map(|it| it.1.clone());
        self.moved.borrow_mut().insert(path.clone(), found.clone());
        Ok(found)
    }

    fn paths(&self) -> Git2Result<&[String]> {
        let mut paths = Vec::new();
        if self.paths.get().is_none() {
            self.repo.find_commit(self.tip)?.tree()?.walk(
                TreeWalkMode::PreOrder,
                |directory, entry| {
                    let is_file = entry.kind() == Some(git2::ObjectType::Blob);
                    paths.extend(is_file.then(|| {
                        format!("{directory}{}", String::from_utf8_lossy(entry.name_bytes()))
                    }));
                    TreeWalkResult::Ok
                },
            )?;
        }
        Ok(self.paths.get_or_init(|| paths))
    }
}
