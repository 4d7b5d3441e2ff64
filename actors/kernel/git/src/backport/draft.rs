//! Cherry-picks in memory, file by file. That is far faster than a merge of whole trees, and writes
//! nothing to the repository.

use std::{collections::BTreeMap, rc::Rc};

use git2::{FileMode, MergeFileInput, ObjectType, build::TreeUpdateBuilder};

use crate::{
    Hash,
    edits::{Edit, Entry, Git2Result, TreeFiles},
};

#[derive(Clone)]
struct Version {
    entry: Entry,
    /// The text, if a merge made it and the repository lacks it.
    merged: Option<Rc<[u8]>>,
}

/// The tree after some cherry-picks. It holds only the files that they changed.
#[derive(Clone, Default)]
pub(super) struct Draft(BTreeMap<String, Option<Version>>);

/// An edit that does not merge, and the path of its file in the tree.
pub(super) struct Conflict {
    pub(super) edit: Edit,
    pub(super) path: String,
}

impl Draft {
    fn version(&self, files: &TreeFiles, path: &str) -> Git2Result<Option<Version>> {
        match self.0.get(path) {
            Some(changed) => Ok(changed.clone()),
            None => Ok(files.entry(files.tip, path)?.map(|entry| Version { entry, merged: None })),
        }
    }

    pub(super) fn text(&self, files: &TreeFiles, path: &str) -> Git2Result<Vec<u8>> {
        match self.version(files, path)? {
            Some(Version { merged: Some(text), .. }) => Ok(text.to_vec()),
            stored => files.text(stored.map(|it| it.entry)),
        }
    }

    /// Cherry-picks a commit, and returns whether that changed anything. After a conflict, the draft
    /// is as it was.
    pub(super) fn pick(
        &mut self,
        files: &TreeFiles,
        commit: Hash,
    ) -> Git2Result<Result<bool, Vec<Conflict>>> {
        let (mut changes, mut conflicts) = (Vec::new(), Vec::new());
        for edit in files.edits(commit)? {
            let is_drafted = self.0.get(&edit.old_path).is_some_and(Option::is_some);
            let moved = if is_drafted { None } else { files.locate(commit, &edit)? };
            let path = moved.unwrap_or(edit.old_path.clone());
            let (own, is_renamed) = (self.version(files, &path)?, edit.old_path != edit.new_path);
            let is_in_the_way = is_renamed
                && path != edit.new_path
                && self.version(files, &edit.new_path)?.is_some();
            match self.merge(files, &edit, &path, own.clone())?.filter(|_| !is_in_the_way) {
                None => conflicts.push(Conflict { edit, path }),
                Some(merged) if is_renamed => {
                    changes.extend([(path, None), (edit.new_path, merged)])
                }
                Some(merged) if merged.as_ref().map(|it| it.entry) == own.map(|it| it.entry) => {}
                Some(merged) => changes.push((path, merged)),
            }
        }
        if !conflicts.is_empty() {
            return Ok(Err(conflicts));
        }
        let has_changed = !changes.is_empty();
        self.0.extend(changes);
        Ok(Ok(has_changed))
    }

    /// The outer `None` is a conflict, and the inner one is a deleted file.
    fn merge(
        &self,
        files: &TreeFiles,
        edit: &Edit,
        path: &str,
        own: Option<Version>,
    ) -> Git2Result<Option<Option<Version>>> {
        let own = own.map(|it| it.entry);
        if own == edit.old || own == edit.new {
            return Ok(Some(edit.new.map(|entry| Version { entry, merged: None })));
        }
        let (Some(old), Some(own), Some(new)) = (edit.old, own, edit.new) else { return Ok(None) };
        let texts = [files.text(Some(old))?, self.text(files, path)?, files.text(Some(new))?];
        let is_file = |it: &Entry| matches!(it.mode, FileMode::Blob | FileMode::BlobExecutable);
        if ![old, own, new].iter().all(is_file) || texts.iter().any(|it| it.contains(&0)) {
            return Ok(None);
        }
        let mut inputs = [(); 3].map(|()| MergeFileInput::new());
        inputs.iter_mut().zip(&texts).for_each(|(input, text)| _ = input.content(text));
        let merged = git2::merge_file(&inputs[0], &inputs[1], &inputs[2], None)?;
        if !merged.is_automergeable() {
            return Ok(None);
        }
        let id = Hash::hash_object(ObjectType::Blob, merged.content())?;
        let entry = Entry { id, mode: if old.mode == new.mode { own.mode } else { new.mode } };
        Ok(Some(Some(Version { entry, merged: Some(merged.content().into()) })))
    }

    /// Writes the draft to the repository, and returns its tree.
    pub(super) fn write(&self, files: &TreeFiles) -> Git2Result<Hash> {
        let mut update = TreeUpdateBuilder::new();
        for (path, version) in &self.0 {
            match version {
                Some(Version { entry, merged }) => {
                    merged.as_ref().map(|text| files.repo.blob(text)).transpose()?;
                    update.upsert(path.as_str(), entry.id, entry.mode);
                }
                None if files.entry(files.tip, path)?.is_some() => _ = update.remove(path.as_str()),
                None => {}
            }
        }
        update.create_updated(&files.repo, &files.repo.find_commit(files.tip)?.tree()?)
    }
}
