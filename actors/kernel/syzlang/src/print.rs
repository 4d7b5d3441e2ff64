//! Prints declarations as syzlang text.

use std::fmt::{Display, Formatter, Result};

use super::parse::{Body, Declaration, Member, Term};

fn listed<T: Display>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

fn enclosed(open: &str, terms: &[Term], close: &str) -> String {
    if terms.is_empty() { String::new() } else { format!("{open}{}{close}", listed(terms)) }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let [left, right] = &self.arguments[..]
            && self.is_operator()
        {
            return write!(f, "({left} {} {right})", self.head);
        }
        f.write_str(&self.head)?;
        self.colons.iter().try_for_each(|part| write!(f, ":{part}"))?;
        f.write_str(&enclosed("[", &self.arguments, "]"))
    }
}

impl Display for Member {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} {}{}", self.name, self.ty, enclosed(" (", &self.attributes, ")"))
    }
}

impl Display for Declaration {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let name = &self.name;
        match &self.body {
            Body::Define(value) => write!(f, "define {name} {value}"),
            Body::Include => write!(f, "include <{name}>"),
            Body::Meta => write!(f, "meta {name}"),
            Body::Resource { base, special } => {
                write!(f, "resource {name}[{base}]{}", enclosed(": ", special, ""))
            }
            Body::Set(values) => write!(f, "{name} = {}", listed(values)),
            Body::Alias(term) => write!(f, "type {name} {term}"),
            Body::Record { is_union, members, attributes } => {
                let keyword = if name.arguments.is_empty() { "" } else { "type " };
                let (open, close) = if *is_union { ('[', ']') } else { ('{', '}') };
                writeln!(f, "\n{keyword}{name} {open}")?;
                for member in members {
                    writeln!(f, "\t{}", member.to_string().replacen(' ', "\t", 1))?;
                }
                write!(f, "{close}{}", enclosed(" [", attributes, "]"))
            }
            Body::Call { parameters, returns, attributes } => {
                let returns = enclosed(" ", returns.as_slice(), "");
                write!(
                    f,
                    "{name}({}){returns}{}",
                    listed(parameters),
                    enclosed(" (", attributes, ")")
                )
            }
        }
    }
}

pub(super) fn text<'a>(declarations: impl IntoIterator<Item = &'a Declaration>) -> String {
    declarations.into_iter().map(|declaration| format!("{declaration}\n")).collect()
}
