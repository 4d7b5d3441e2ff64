//! Puts the calls of another library, such as syzkaller's, beside derived ones.

use std::collections::BTreeSet;

use super::{
    Library,
    library::PRELUDE,
    parse::{Body, Declaration},
};
use crate::COMPANION;

/// The prefix of the other library's call variants, and of its types whose names were taken.
const PREFIX: &str = "syzkaller";

impl Library {
    /// Returns this library with the calls of `other` added. The two share only the resources and
    /// templates of the prelude, so a plain descriptor from either can be passed to the other.
    pub fn beside(&self, other: &Self) -> Self {
        let (mut all, mut added) = (self.clone(), other.declarations.clone());
        let is_shared = |it: &Declaration| {
            !matches!(it.body, Body::Set(_))
                && PRELUDE.iter().any(|own| own.name.head == it.name.head)
        };
        added.retain(|it| !is_shared(it));
        let own = BTreeSet::from_iter(self.declarations.iter().map(|it| &it.name.head));
        let types = added.iter().filter(|it| !it.is_call() && !matches!(it.body, Body::Define(_)));
        let taken =
            BTreeSet::from_iter(types.map(|it| it.name.head.clone()).filter(|it| own.contains(it)));
        let rename = |name: &mut String| {
            if taken.contains(name) {
                *name = format!("{PREFIX}_{name}");
            }
        };
        let has_network = self.resolve(true, false).0.world.has(abaci_vm::Part::Namespace);
        for declaration in &mut added {
            declaration.walk(&mut |term| rename(&mut term.head));
            if !declaration.is_call() {
                rename(&mut declaration.name.head);
                continue;
            }
            let name = &mut declaration.name.head;
            let (call, variant) = name.split_once('$').unwrap_or((name, ""));
            // A socket that is only an object for the target must not bring a whole network along.
            let suffix = if call.ends_with("socket") && !has_network { COMPANION } else { "" };
            *name = format!("{call}${PREFIX}_{variant}{suffix}");
        }
        all.declarations.extend(added);
        for (name, value) in &other.constants {
            all.constants.entry(name.clone()).or_insert(*value);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use crate::{Descriptions, Library};

    #[test]
    fn calls_and_types_of_the_same_name_stay_apart_and_descriptors_are_shared() {
        let library = |size| {
            let text = format!(
                "define __NR_f 1\ndefine __NR_socket 2\nresource fd[int32]\n\
                 f(fd fd, a ptr[in, pair])\npair {{\n\ta int{size}\n}}\n"
            );
            Library::parse(&(text + if size == 8 { "" } else { "socket$a() fd" })).unwrap()
        };
        let text = library(8).beside(&library(64)).text();
        let both = Descriptions::parse(&text).unwrap();
        let names = Vec::from_iter(both.call_names());
        assert_eq!(names, ["f", "f$syzkaller_", "socket$syzkaller_acompanion"]);
        assert!(text.contains("f$syzkaller_(fd fd, a ptr[in, syzkaller_pair])"), "{text}");
        assert!(both.world.is_empty());
    }
}
