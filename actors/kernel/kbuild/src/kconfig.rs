//! Parses Kconfig files to find each option's prompt, its dependencies and the options that select
//! it.

use abaci_messages::{Text, message};
use std::collections::{BTreeMap, BTreeSet};

use abaci_process::Arch;

use crate::expression;

const MAX_SOURCE_DEPTH: u32 = 16;

#[derive(Default)]
pub struct Symbol {
    /// The text that menuconfig shows. An option with no prompt can be set only by a default or a
    /// `select`.
    pub prompt: Option<String>,
    /// The Kconfig file that declares the option.
    pub file: String,
    /// The option's `depends on` conditions, including those of enclosing blocks. All must hold.
    depends: Vec<String>,
    has_default: bool,
    pub is_choice: bool,
    selects: Vec<String>,
}

pub struct Kconfig {
    pub symbols: BTreeMap<String, Symbol>,
    arch: Arch,
}

/// An `if`, `menu` or `choice` block whose end has not been reached yet.
struct Block {
    depends: Vec<String>,
    is_choice: bool,
}

type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The lines of a Kconfig file, without help text and comments.
fn statements(text: &str) -> Vec<String> {
    let (mut statements, mut help_indent) = (Vec::new(), None);
    for line in text.replace("\\\n", " ").lines().filter(|line| !line.trim().is_empty()) {
        let blanks = line.chars().take_while(|c| c.is_whitespace());
        let indent: usize = blanks.fold(0, |at, c| if c == '\t' { at / 8 * 8 + 8 } else { at + 1 });
        match help_indent {
            Some(0) if indent > 0 => help_indent = Some(indent),
            Some(least) if least > 0 && indent >= least => {}
            _ => help_indent = None,
        }
        if help_indent.is_none() {
            let line = line.split('#').next().unwrap_or_default().trim();
            help_indent = ["help", "---help---"].contains(&line).then_some(0);
            statements.push(line.to_owned());
        }
    }
    statements
}

impl Kconfig {
    /// Reads the top `Kconfig` and the files that it sources.
    pub fn read(arch: Arch, file: ReadFile<'_>) -> Self {
        let mut kconfig = Self { symbols: BTreeMap::new(), arch };
        kconfig.include("Kconfig", &mut Vec::new(), file, 0);
        kconfig
    }

    fn include(&mut self, path: &str, blocks: &mut Vec<Block>, file: ReadFile<'_>, depth: u32) {
        let Some(text) = file(path).filter(|_| depth < MAX_SOURCE_DEPTH) else { return };
        // The symbol whose attributes are being read. A `comment` entry uses a dummy symbol with an
        // empty name.
        let mut current = None::<String>;
        for line in statements(&text) {
            let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((&line, ""));
            let rest = rest.trim();
            let symbol = current.as_ref().map(|it| self.symbols.entry(it.clone()).or_default());
            match (keyword, symbol) {
                ("config" | "menuconfig", _) => {
                    let symbol = self.symbols.entry(rest.to_owned()).or_default();
                    symbol.depends.extend(blocks.iter().flat_map(|it| it.depends.clone()));
                    symbol.file = path.to_owned();
                    symbol.is_choice |= blocks.iter().any(|block| block.is_choice);
                    current = Some(rest.to_owned());
                }
                ("depends", symbol) => {
                    let block = blocks.last_mut().map(|block| &mut block.depends);
                    let depends = symbol.map(|symbol| &mut symbol.depends).or(block);
                    let condition = rest.trim_start_matches("on").trim();
                    depends.into_iter().for_each(|depends| depends.push(condition.into()));
                }
                ("bool" | "tristate" | "prompt" | "int" | "hex" | "string", Some(symbol)) => {
                    let prompt = rest.split(['"', '\'']).nth(1).map(str::to_owned);
                    symbol.prompt = prompt.or(symbol.prompt.take());
                }
                ("default" | "def_bool" | "def_tristate", Some(symbol)) => {
                    symbol.has_default |= rest != "n";
                }
                ("select", Some(symbol)) => {
                    symbol.selects.extend(rest.split_whitespace().next().map(str::to_owned));
                }
                ("if" | "menu" | "choice", _) => {
                    let depends = Vec::from_iter((keyword == "if").then(|| rest.to_owned()));
                    blocks.push(Block { depends, is_choice: keyword == "choice" });
                    current = None;
                }
                ("endif" | "endmenu" | "endchoice", _) => drop(blocks.pop()),
                ("comment", _) => current = Some(String::new()),
                ("source", _) => {
                    let path = rest.trim_matches('"').replace("$(SRCARCH)", self.arch.directory());
                    self.include(&path, blocks, file, depth + 1);
                }
                _ => {}
            }
        }
    }

    /// The options that a user can set and that select `name`.
    fn selectors(&self, name: &str) -> impl Iterator<Item = (&String, &Symbol)> {
        let selects = move |it: &Symbol| it.selects.iter().any(|selected| selected == name);
        self.symbols.iter().filter(move |(_, it)| it.prompt.is_some() && selects(it))
    }

    /// Returns `options` and everything that they depend on, sorted by name.
    pub fn closure(&self, mut options: Vec<String>) -> Vec<String> {
        // The architecture's own symbol and the options that it selects are always on.
        let own = self.arch.either("X86", "ARM64");
        let given = self.symbols.get(own).map_or(&[][..], |symbol| &symbol.selects);
        let holds = |name: &str| name.starts_with(own) || given.iter().any(|it| it == name);
        let exists = |name: &str| self.symbols.contains_key(name);
        let (asked, mut closed) = (options.clone(), BTreeSet::new());
        while let Some(option) = options.pop() {
            let Some(symbol) = self.symbols.get(&option) else { continue };
            if closed.insert(option) {
                let needs = |it: &String| expression::needed(it, &holds, &exists);
                options.extend(symbol.depends.iter().flat_map(needs));
            }
        }
        let is_unreachable = |name: &&String| {
            self.symbols.get(*name).is_some_and(|it| it.prompt.is_none() && !it.has_default)
                && !holds(name)
                && self.selectors(name).all(|(selector, _)| !closed.contains(selector))
        };
        // A library option has no prompt, so another option must select it. If exactly one
        // requested option is such a library and nothing selects it yet, add the simplest option
        // that does.
        let unreachable: Vec<&String> = asked.iter().filter(is_unreachable).collect();
        let selector = unreachable.first().filter(|_| unreachable.len() == 1).and_then(|name| {
            self.selectors(name).min_by_key(|(_, it)| it.depends.len() + it.selects.len())
        });
        match selector {
            Some((selector, _)) => self.closure([asked.clone(), vec![selector.clone()]].concat()),
            None => closed.into_iter().collect(),
        }
    }

    /// Explains why the option `name` is not built in, given the values in `config`.
    pub(crate) fn why_off(&self, name: &str, config: &BTreeMap<&str, &str>) -> Text {
        let Some(symbol) = self.symbols.get(name) else {
            return message!(kbuild_option_unknown, arch = self.arch.name());
        };
        let mut terms = symbol.depends.iter().flat_map(|it| expression::terms(it));
        if let Some(term) = terms.find(|term| !expression::is_true(term, config)) {
            return message!(kbuild_option_dependency_unmet, condition = term);
        }
        if symbol.is_choice {
            return message!(kbuild_option_other_choice_on);
        }
        let selectors: Vec<&str> = self.selectors(name).map(|it| it.0.as_str()).take(3).collect();
        match (&symbol.prompt, &selectors[..]) {
            (Some(_), _) => message!(kbuild_option_prompt_hidden),
            (None, []) => message!(kbuild_option_default_off),
            (None, _) => message!(kbuild_option_only_selected, selectors),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kconfig() -> Kconfig {
        let top = "config NET\n\tbool \"N\"\nconfig CRC\nconfig USB\nconfig PCI\nconfig IPV6\n\
                   config OF\nmenu \"M\"\n\tdepends on NET\nsource \"arch/$(SRCARCH)/sub\"\nendmenu\n\
                   config LIB\n\tbool\nconfig USER\n\tbool \"U\"\n\tselect LIB if !OF\n";
        let sub = "if USB\nconfig TUN\n\ttristate \"T\"\n\
                   \tdepends on (COMPILE_TEST || SPARC || PCI) && CRC=y\n\
                   \tdepends on IPV6 || IPV6=n\n\thelp\n\t  It\n\n\t  depends on OF\nendif\n";
        let file = |path: &str| Some(if path == "arch/arm64/sub" { sub } else { top }.to_owned());
        Kconfig::read(Arch::Arm64, &file)
    }

    #[test]
    fn the_closure_follows_blocks_files_and_selects_and_ignores_help() {
        assert_eq!(kconfig().closure(vec!["TUN".into()]), ["CRC", "NET", "PCI", "TUN", "USB"]);
        assert_eq!(kconfig().closure(vec!["LIB".into(), "ABSENT".into()]), ["LIB", "USER"]);
    }

    #[test]
    fn a_disabled_option_is_explained() {
        let config = BTreeMap::from([("NET", "y"), ("USB", "y"), ("PCI", "y"), ("CRC", "m")]);
        let why = |name| kconfig().why_off(name, &config).to_string();
        assert_eq!(why("TUN"), "it depends on CRC=y, which does not hold");
        assert_eq!(why("LIB"), "it is on only when another option selects it, such as USER");
        assert_eq!(why("ABSENT"), "this tree has no such option on arm64");
    }
}
