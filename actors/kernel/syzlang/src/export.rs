//! Derived descriptions in the form that a syzkaller checkout takes. All its descriptions share one
//! name space, and its compiler refuses whatever is unused.

use std::collections::BTreeSet;

use abaci_process::Arch;

use super::{
    Library, ResourceId,
    parse::{Body, Declaration, Member, Term},
    print,
};
use crate::names::{FAMILY_CALL, identifier};

/// They fit a parameter of any size. syzkaller also combines them, and strays from them.
const NUMBERS: &str = "0 1 2 3 4 7 8 16 32 64 127 255 -1";

/// Two files for `sys/linux`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// Of the descriptions. The constants go in a file with `.const` after this.
    pub file_name: String,
    pub descriptions: String,
    pub constants: String,
    pub calls: Vec<String>,
}

impl Library {
    /// `target` is a path, after whose last part the files and all their names are called.
    pub fn export(&self, target: &str, arch: Arch) -> Export {
        let name = target.trim_end_matches(".c").rsplit('/').next().unwrap_or_default();
        let prefix = format!("abaci_{}", identifier(name));
        let mut library = self.without_pseudo_calls();
        library.list_chosen_values();
        library.demote_resources();
        library.declarations.retain(|it| !matches!(it.body, Body::Define(_) | Body::Include));

        let is_own = |it: &&Declaration| !it.is_call();
        let types = library.declarations.iter().filter(is_own).map(|it| it.name.head.clone());
        let constants = library.constants.keys().filter(|name| !name.starts_with("__NR_"));
        let names: BTreeSet<String> = types.chain(constants.cloned()).collect();
        let rename = |name: &String| match names.contains(name) {
            true => format!("{prefix}_{name}"),
            false => name.clone(),
        };
        let numbers = format!("{prefix}_any_number");
        for declaration in &mut library.declarations {
            declaration.walk(&mut |term| term.head = rename(&term.head));
            let name = &mut declaration.name.head;
            if let Body::Call { parameters, .. } = &mut declaration.body {
                let (call, variant) = name.split_once('$').unwrap_or((name, ""));
                *name = format!("{call}${prefix}_{variant}").trim_end_matches('_').to_owned()
                    + &"_".repeat(variant.len() - variant.trim_end_matches('_').len());
                parameters.iter_mut().for_each(|parameter| unsize(parameter, &numbers));
            } else {
                *name = rename(name);
            }
        }
        if print::text(&library.declarations).contains(&numbers) {
            let values = NUMBERS.split(' ').map(Term::word).collect();
            library
                .declarations
                .push(Declaration { name: Term::word(&numbers), body: Body::Set(values) });
        }
        let arch = arch.debian_name();
        let values =
            library.constants.iter().map(|(name, value)| format!("{} = {value}\n", rename(name)));
        Export {
            file_name: format!("{prefix}.txt"),
            descriptions: format!(
                "# Derived by ABACI from {target}.\n\nmeta noextract\nmeta arches[\"{arch}\"]\n\n{}",
                print::text(&library.declarations)
            ),
            constants: format!("arches = {arch}\n{}", values.collect::<String>()),
            calls: library.calls().iter().map(|call| call.name.head.clone()).collect(),
        }
    }

    /// syzkaller has its own, whose arguments change from one release to the next. Generic netlink
    /// cannot do without its one.
    fn without_pseudo_calls(&self) -> Self {
        let calls = self.calls().into_iter().map(|call| call.name.head.clone());
        let is_kept = |name: &String| !name.starts_with("syz_") || name.starts_with(FAMILY_CALL);
        let real = self.extract(&calls.filter(is_kept).collect::<Vec<_>>());
        real.extract(&real.resolve(true, false).0.usable(|_| false))
    }

    /// syzkaller cannot make calls agree on a number that the program chooses, so each such
    /// resource becomes the set of its values.
    fn list_chosen_values(&mut self) {
        let descriptions = self.resolve(true, false).0;
        let resources = (0..).map(ResourceId).zip(&descriptions.resources);
        for (id, resource) in resources.clone().filter(|(_, it)| it.is_chosen) {
            let kinds = resources.clone().filter(|(kind, _)| descriptions.is_kind_of(*kind, id));
            let values: BTreeSet<u64> = kinds.flat_map(|(_, it)| it.special.clone()).collect();
            let values = values.iter().chain(values.is_empty().then_some(&1));
            let values: Vec<Term> =
                values.map(|value| Term::word(&format!("{value:#x}"))).collect();
            let order = if resource.format.is_big_endian { "be" } else { "" };
            let arguments = [&resource.name, &format!("int{}{order}", 8 * resource.format.size)];
            let flags = Term {
                arguments: arguments.map(|it| Term::word(it)).into(),
                ..Term::word("flags")
            };
            for declaration in &mut self.declarations {
                if declaration.name.head == resource.name {
                    declaration.body = Body::Set(values.clone());
                    continue;
                }
                // The walk goes on into what it has put in place.
                let mut is_inside = false;
                declaration.walk(&mut |term| {
                    if !std::mem::take(&mut is_inside) && term.head == resource.name {
                        (*term, is_inside) = (flags.clone(), true);
                    }
                });
            }
        }
        *self = self.extract(&Vec::from_iter(self.calls().iter().map(|it| it.name.head.clone())));
    }

    /// A resource that no call is sure to make, or that none uses, becomes what it is a kind of.
    fn demote_resources(&mut self) {
        let descriptions = self.resolve(true, false).0;
        let (mut made, mut used) = (BTreeSet::new(), BTreeSet::<ResourceId>::new());
        for call in &descriptions.calls {
            made.extend(descriptions.traffic(call, true).made);
            used.extend(descriptions.traffic(call, false).used);
        }
        let sound = made.intersection(&used).map(|it| &descriptions.resources[it.0].name);
        let sound: BTreeSet<&String> = sound.collect();
        let is_unsound = |it: &mut Declaration| {
            matches!(it.body, Body::Resource { .. }) && !sound.contains(&it.name.head)
        };
        for unsound in self.declarations.extract_if(.., is_unsound).collect::<Vec<_>>() {
            let Body::Resource { base, .. } = unsound.body else { continue };
            for declaration in &mut self.declarations {
                if let Body::Call { returns, .. } = &mut declaration.body {
                    returns
                        .take_if(|it| it.head == unsound.name.head && base.head.starts_with("int"));
                }
                declaration.walk(&mut |term| {
                    if term.head == unsound.name.head {
                        *term = base.clone();
                    }
                });
            }
        }
    }
}

/// syzkaller wants all descriptions of a system call to agree on the size of each plain integer, and
/// those of its own differ from call to call. Flags take whatever size the others have.
fn unsize(parameter: &mut Member, numbers: &str) {
    let Term { head, arguments, .. } = &mut parameter.ty;
    if head.starts_with("int") {
        (*head, *arguments) = ("flags".into(), vec![Term::word(numbers)]);
    } else if ["flags", "const", "len", "bytesize"].contains(&head.as_str()) {
        arguments.truncate(1);
    }
}
