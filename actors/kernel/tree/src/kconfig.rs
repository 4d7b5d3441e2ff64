//! Reads from Kconfig files what each option depends on.

use std::collections::{BTreeSet, HashMap};

#[derive(Default)]
pub(crate) struct Dependencies(HashMap<String, Vec<String>>);

impl Dependencies {
    /// Reads `path` and the files that it sources.
    pub(crate) fn read(path: &str, file: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut dependencies = Self::default();
        dependencies.include(path, &mut Vec::new(), file, 0);
        dependencies
    }

    /// `blocks` holds the conditions of the `if`, `menu` and `choice` blocks that are open.
    fn include(
        &mut self,
        path: &str,
        blocks: &mut Vec<Vec<String>>,
        file: &dyn Fn(&str) -> Option<String>,
        depth: u32,
    ) {
        let Some(text) = file(path).filter(|_| depth < 16) else { return };
        let (mut symbol, mut help_indent) = (None::<String>, None);
        for line in text.replace("\\\n", " ").lines().filter(|line| !line.trim().is_empty()) {
            let blanks = line.chars().take_while(|c| c.is_whitespace());
            let indent: usize =
                blanks.fold(0, |at, c| if c == '\t' { at / 8 * 8 + 8 } else { at + 1 });
            match help_indent {
                Some(0) if indent > 0 => help_indent = Some(indent),
                Some(least) if least > 0 && indent >= least => {}
                _ => help_indent = None,
            }
            if help_indent.is_some() {
                continue;
            }
            let line = line.split('#').next().unwrap_or_default().trim();
            let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let rest = rest.trim();
            match keyword {
                "config" | "menuconfig" => {
                    self.0.entry(rest.to_owned()).or_default().extend(blocks.concat());
                    symbol = Some(rest.to_owned());
                }
                "depends" => {
                    let needs = match &symbol {
                        Some(symbol) => self.0.get_mut(symbol),
                        None => blocks.last_mut(),
                    };
                    needs
                        .into_iter()
                        .for_each(|needs| needs.extend(needed(rest.trim_start_matches("on"))));
                }
                "if" | "menu" | "choice" => {
                    blocks.push(if keyword == "if" { needed(rest) } else { Vec::new() });
                    symbol = None;
                }
                "endif" | "endmenu" | "endchoice" => drop(blocks.pop()),
                "comment" => symbol = Some(String::new()),
                "help" | "---help---" => help_indent = Some(0),
                "source" => {
                    let path = rest.trim_matches('"').replace("$(SRCARCH)", "x86");
                    self.include(&path, blocks, file, depth + 1);
                }
                _ => {}
            }
        }
    }

    /// `options` and all that they depend on, in order of name.
    pub(crate) fn closure(&self, mut options: Vec<String>) -> Vec<String> {
        let mut closed = BTreeSet::new();
        while let Some(option) = options.pop() {
            if let Some(needs) = self.0.get(&option)
                && closed.insert(option)
            {
                options.extend_from_slice(needs);
            }
        }
        closed.into_iter().collect()
    }
}

/// Symbols that make `expression` true: each term of a conjunction, and the first of any
/// alternatives, unless one of them holds with everything off.
fn needed(expression: &str) -> Vec<String> {
    let alternatives = split(expression, "||");
    if alternatives.len() > 1 {
        let mut ways: Vec<Vec<String>> = alternatives.into_iter().map(needed).collect();
        ways.retain(|way| !way.iter().any(|symbol| symbol == "COMPILE_TEST"));
        let is_met =
            ways.iter().any(|way| way.is_empty() || way.iter().all(|it| it.starts_with("X86")));
        return ways.into_iter().next().filter(|_| !is_met).unwrap_or_default();
    }
    let terms = split(expression, "&&");
    if terms.len() > 1 {
        return terms.into_iter().flat_map(needed).collect();
    }
    let term = expression.trim();
    if let Some(inner) = term.strip_prefix('(').and_then(|term| term.strip_suffix(')')) {
        return needed(inner);
    }
    let term = term.replace(' ', "");
    let symbol = term.trim_end_matches("=y");
    let is_symbol =
        symbol.len() > 1 && symbol.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    Vec::from_iter(is_symbol.then(|| symbol.to_owned()))
}

/// Splits at each `operator` that is outside parentheses.
fn split<'a>(expression: &'a str, operator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in expression.char_indices() {
        depth += i32::from(c == '(') - i32::from(c == ')');
        if depth == 0 && at >= start && expression[at..].starts_with(operator) {
            parts.push(&expression[start..at]);
            start = at + operator.len();
        }
    }
    parts.push(&expression[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closure_follows_blocks_and_files_and_ignores_help() {
        let top = "config NET\n\tbool\nconfig CRC\nconfig USB\nconfig PCI\nconfig IPV6\nconfig OF\n\
                   menu \"M\"\n\tdepends on NET\nsource \"sub\"\nendmenu\nconfig FREE\n";
        let sub = "if USB\nconfig TUN\n\tdepends on (COMPILE_TEST || PCI) && CRC=y\n\
                   \tdepends on IPV6 || IPV6=n\n\thelp\n\t  It\n\n\t  depends on OF\nendif\n";
        let file = |path: &str| Some(if path == "sub" { sub } else { top }.to_owned());
        let dependencies = Dependencies::read("Kconfig", &file);
        assert_eq!(dependencies.closure(vec!["TUN".into()]), ["CRC", "NET", "PCI", "TUN", "USB"]);
        assert_eq!(dependencies.closure(vec!["FREE".into(), "ABSENT".into()]), ["FREE"]);
    }
}
