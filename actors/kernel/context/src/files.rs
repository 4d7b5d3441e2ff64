//! A cache of the source files that have been read, each with its outline.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use abaci_csource::{Item, Kind, Source, outline, words};

use crate::Piece;

pub(crate) struct File {
    pub(crate) path: String,
    bytes: Vec<u8>,
    items: Vec<Item>,
}

/// A reference to one item of a file's outline.
#[derive(Clone)]
pub(crate) struct ItemRef {
    pub(crate) file: Rc<File>,
    at: usize,
}

pub(crate) struct Files<'a> {
    pub(crate) source: &'a Source<'a>,
    read: RefCell<BTreeMap<String, Option<Rc<File>>>>,
}

pub(crate) fn directory(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |it| it.0)
}

impl<'a> Files<'a> {
    pub(crate) fn new(source: &'a Source<'a>) -> Self {
        Self { source, read: RefCell::default() }
    }

    pub(crate) fn get(&self, path: &str) -> Option<Rc<File>> {
        let read = || {
            let bytes = self.source.bytes(path)?;
            Some(Rc::new(File { path: path.into(), items: outline(&bytes).items, bytes }))
        };
        self.read.borrow_mut().entry(path.into()).or_insert_with(read).clone()
    }

    /// Resolves `#include header` in the file `from`. A path that leads outside the tree gives
    /// `None`.
    pub(crate) fn header(&self, from: &str, header: &str) -> Option<Rc<File>> {
        let (name, arch) =
            (header.get(1..header.len().checked_sub(1)?)?, self.source.arch().directory());
        let own = header.starts_with('"').then(|| directory(from).to_owned());
        let usual = ["include", "include/uapi"].map(|it| [it.into(), format!("arch/{arch}/{it}")]);
        own.into_iter().chain(usual.into_iter().flatten()).find_map(|start| {
            let mut parts = Vec::new();
            for part in
                start.split('/').chain(name.split('/')).filter(|it| !matches!(*it, "" | "."))
            {
                if part == ".." {
                    parts.pop()?;
                } else {
                    parts.push(part)
                }
            }
            self.get(&parts.join("/"))
        })
    }
}

impl File {
    pub(crate) fn items_of(self: &Rc<Self>, kind: Kind) -> impl Iterator<Item = ItemRef> + '_ {
        self.all().filter(move |it| it.item().kind == kind)
    }

    pub(crate) fn all(self: &Rc<Self>) -> impl Iterator<Item = ItemRef> + '_ {
        (0..self.items.len()).map(|at| ItemRef { file: self.clone(), at })
    }
}

impl ItemRef {
    pub(crate) fn item(&self) -> &Item {
        &self.file.items[self.at]
    }

    pub(crate) fn text(&self) -> &[u8] {
        &self.file.bytes[self.item().span.clone()]
    }

    pub(crate) fn words(&self) -> Vec<&str> {
        words(self.text())
    }

    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.item().name != name && self.words().contains(&name)
    }

    pub(crate) fn piece(&self, name: &str, role: String) -> Piece {
        let (item, source) = (self.item(), String::from_utf8_lossy(self.text()).into_owned());
        let (file, line, bytes) = (self.file.path.clone(), *item.lines.start(), item.span.clone());
        Piece { name: name.into(), file, line, source, role, bytes }
    }
}

impl PartialEq for ItemRef {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.file, &other.file) && self.at == other.at
    }
}
