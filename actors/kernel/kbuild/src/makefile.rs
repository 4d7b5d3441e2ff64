//! Reads from a kbuild Makefile which objects it builds, and under which options.

use std::sync::LazyLock;

use abaci_csource::Source;
use abaci_git::join;
use regex::Regex;

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^\s*([\w-]+?)-(?:y|(m)|objs|\$[({][^=]*?CONFIG_(\w+)[^=]*)\s*[+:]?=(.*)";
    Regex::new(pattern).expect("valid")
});
static CONDITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(?:ifdef\s+CONFIG_(\w+)|ifeq\s*\(\$\(CONFIG_(\w+)\),\s*y\))").expect("valid")
});

/// One line such as `obj-$(CONFIG_TUN) += tun.o`.
#[derive(Debug)]
pub struct Assignment {
    /// The part before the dash: `obj`, or the name of a composite object that is linked from the
    /// members.
    pub list: String,
    pub options: Vec<String>,
    /// Objects (`name.o`) and directories (`name/`).
    pub members: Vec<String>,
}

pub struct Makefile(pub Vec<Assignment>);

impl Makefile {
    pub fn parse(text: &str) -> Self {
        let mut conditions: Vec<Option<String>> = Vec::new();
        let mut assignments = Vec::new();
        for line in text.replace("\\\n", " ").lines() {
            let line = line.split('#').next().unwrap_or_default();
            match line.split_whitespace().next().unwrap_or_default() {
                "ifdef" | "ifndef" | "ifeq" | "ifneq" => {
                    let option = CONDITION.captures(line).and_then(|it| it.get(1).or(it.get(2)));
                    conditions.push(option.map(|option| option.as_str().to_owned()));
                }
                "else" => drop(conditions.last_mut().map(Option::take)),
                "endif" => drop(conditions.pop()),
                _ => {}
            }
            let Some(found) = ASSIGNMENT.captures(line) else { continue };
            let own = found.get(3).map(|option| option.as_str().to_owned());
            let own = own.or(found.get(2).filter(|_| &found[1] == "obj").map(|_| "MODULES".into()));
            assignments.push(Assignment {
                list: found[1].to_owned(),
                options: conditions.iter().flatten().cloned().chain(own).collect(),
                members: found[4].split_whitespace().map(str::to_owned).collect(),
            });
        }
        Self(assignments)
    }

    /// The options that must be on for `member` to be built. Returns `None` if the Makefile does
    /// not list it.
    pub fn options_for(&self, member: &str) -> Option<Vec<String>> {
        let listing = |member: &str, outer: bool| {
            let lists = |line: &&Assignment| line.members.iter().any(|listed| listed == member);
            self.0.iter().filter(lists).find(|line| !outer || line.list == "obj")
        };
        let line = listing(member, true).or(listing(member, false))?;
        let whole = listing(&format!("{}.o", line.list), true);
        Some(
            [whole, Some(line)]
                .into_iter()
                .flatten()
                .flat_map(|line| line.options.clone())
                .collect(),
        )
    }

    /// Whether any line that lists `member` is in effect. Returns `None` if no line lists it.
    pub fn builds(&self, member: &str, is_on: &dyn Fn(&str) -> bool) -> Option<bool> {
        let listing = |member: &str| {
            let lines = self.0.iter().filter(|line| line.members.iter().any(|it| it == member));
            Vec::from_iter(lines.map(|line| (line, line.options.iter().all(|it| is_on(it)))))
        };
        let is_whole_built = |line: &Assignment| {
            let whole = listing(&format!("{}.o", line.list));
            whole.is_empty() || whole.iter().any(|it| it.1)
        };
        let own = listing(member);
        (!own.is_empty()).then(|| own.iter().any(|(line, is_on)| *is_on && is_whole_built(line)))
    }

    /// The objects that the composite object `member` is linked from, or `member` itself if it is
    /// not composite.
    pub fn parts_of<'a>(&'a self, member: &'a str) -> Vec<&'a str> {
        let lines =
            self.0.iter().filter(|line| Some(line.list.as_str()) == member.strip_suffix(".o"));
        let parts: Vec<&str> = lines.flat_map(|line| &line.members).map(String::as_str).collect();
        if parts.is_empty() { vec![member] } else { parts }
    }
}

/// The Kbuild file and the Makefile of a directory, read as one.
pub fn read_makefile(source: &Source<'_>, directory: &str) -> Makefile {
    let texts = ["Kbuild", "Makefile"].map(|name| source.file(&join(directory, name)));
    Makefile::parse(&texts.map(Option::unwrap_or_default).join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_come_from_lists_composites_and_conditions() {
        let makefile = Makefile::parse(
            "obj-y += core.o # not.o\nobj-$(CONFIG_A) += a-b.o sub/\na-b-y := one.o \\\n\ttwo.o\n\
             a-b-$(CONFIG_B) += three.o\nifdef CONFIG_C\nobj-y += c.o\nelse\nobj-y += d.o\nendif\n",
        );
        let options = |member| makefile.options_for(member).map(|options| options.join(" "));
        let members = ["core.o", "sub/", "two.o", "three.o", "c.o", "d.o"];
        assert_eq!(members.map(|member| options(member).unwrap()), ["", "A", "A", "A B", "C", ""]);
        assert_eq!(options("not.o"), None);
        assert_eq!(makefile.parts_of("a-b.o"), ["one.o", "two.o", "three.o"]);
    }
}
