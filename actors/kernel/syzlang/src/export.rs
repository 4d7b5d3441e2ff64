//! Exports derived descriptions for a syzkaller checkout. All of syzkaller's descriptions share one
//! namespace, and its compiler rejects unused declarations.

use std::collections::BTreeSet;

use abaci_process::Arch;

use super::{
    Library, ResourceId,
    parse::{Body, Declaration, Member, Term},
    print,
};
use crate::names::{FAMILY_CALL, identifier};

/// Values that fit a parameter of any size. syzkaller also combines them and tries other values.
const ANY_SIZE_VALUES: &str = "0 1 2 3 4 7 8 16 32 64 127 255 -1";

/// A descriptions file and a constants file for syzkaller's `sys/linux` directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// The name of the descriptions file. The constants file has this name plus `.const`.
    pub file_name: String,
    pub descriptions: String,
    pub constants: String,
    pub calls: Vec<String>,
}

impl Library {
    /// Exports the library. The last component of the path `target` goes into the file names and
    /// into the prefix of every declared name.
    pub fn export(&self, target: &str, arch: Arch) -> Export {
        let name = target.trim_end_matches(".c").rsplit('/').next().unwrap_or_default();
        let prefix = format!("abaci_{}", identifier(name));
        let mut library = self.exportable_calls();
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
                parameters.iter_mut().for_each(|parameter| remove_size(parameter, &numbers));
            } else {
                *name = rename(name);
            }
        }
        if print::text(&library.declarations).contains(&numbers) {
            let values = ANY_SIZE_VALUES.split(' ').map(Term::word).collect();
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

    /// Drops the pseudo-calls, because the arguments of syzkaller's own versions change between
    /// releases. The family id lookup stays, because generic netlink cannot work without it. The
    /// `bpf` system call is dropped too, because syzkaller describes it in full.
    fn exportable_calls(&self) -> Self {
        let calls = self.calls().into_iter().map(|call| call.name.head.clone());
        let is_kept = |name: &String| {
            let is_bpf = name.split('$').next() == Some("bpf");
            !is_bpf && !name.starts_with("syz_") || name.starts_with(FAMILY_CALL)
        };
        let real = self.extract(&calls.filter(is_kept).collect::<Vec<_>>());
        real.extract(&real.resolve(true, false).0.usable(|_| false))
    }

    /// Replaces each resource whose value the program picks with the set of its values, because
    /// syzkaller cannot make calls agree on such a number.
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
                // `walk` also visits the replacement, whose first argument must not be replaced
                // again.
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

    /// Replaces a resource with its base type if no call is sure to create it, or no call uses it.
    fn demote_resources(&mut self) {
        let descriptions = self.resolve(true, false).0;
        let (mut made, mut used) = (BTreeSet::new(), BTreeSet::<ResourceId>::new());
        for call in &descriptions.calls {
            made.extend(descriptions.resource_use(call, true).made);
            used.extend(descriptions.resource_use(call, false).used);
        }
        let paired = made.intersection(&used).map(|it| &descriptions.resources[it.0].name);
        let paired: BTreeSet<&String> = paired.collect();
        let is_unpaired = |it: &mut Declaration| {
            matches!(it.body, Body::Resource { .. }) && !paired.contains(&it.name.head)
        };
        for unpaired in self.declarations.extract_if(.., is_unpaired).collect::<Vec<_>>() {
            let Body::Resource { base, .. } = unpaired.body else { continue };
            for declaration in &mut self.declarations {
                if let Body::Call { returns, .. } = &mut declaration.body {
                    returns.take_if(|it| {
                        it.head == unpaired.name.head && base.head.starts_with("int")
                    });
                }
                declaration.walk(&mut |term| {
                    if term.head == unpaired.name.head {
                        *term = base.clone();
                    }
                });
            }
        }
    }
}

/// Removes the size from an integer parameter. syzkaller requires all descriptions of a system call
/// to agree on the size of each plain integer, and its own sizes differ from call to call. A
/// `flags` parameter takes whatever size the other descriptions have.
fn remove_size(parameter: &mut Member, numbers: &str) {
    let Term { head, arguments, .. } = &mut parameter.ty;
    if head.starts_with("int") {
        (*head, *arguments) = ("flags".into(), vec![Term::word(numbers)]);
    } else if ["flags", "const", "len", "bytesize"].contains(&head.as_str()) {
        arguments.truncate(1);
    }
}
