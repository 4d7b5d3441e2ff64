//! Evaluates Kconfig expressions, and finds the options that would make an expression true.

use std::collections::BTreeMap;

type Predicate<'a> = &'a dyn Fn(&str) -> bool;

/// Splits at each `operator` that is outside parentheses.
fn split<'a>(expression: &'a str, operator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in expression.char_indices() {
        depth += i32::from(c == '(') - i32::from(c == ')');
        if depth == 0 && at >= start && expression[at..].starts_with(operator) {
            parts.push(expression[start..at].trim());
            start = at + operator.len();
        }
    }
    parts.push(expression[start..].trim());
    parts
}

enum Shape<'a> {
    Any(Vec<&'a str>),
    All(Vec<&'a str>),
    Not(&'a str),
    Simple(&'a str),
}

fn shape(expression: &str) -> Shape<'_> {
    let expression = expression.trim();
    let (any, all) = (split(expression, "||"), split(expression, "&&"));
    let inner = expression.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    match (inner, expression.strip_prefix('!')) {
        _ if any.len() > 1 => Shape::Any(any),
        _ if all.len() > 1 => Shape::All(all),
        (Some(inner), _) => Shape::All(vec![inner]),
        (_, Some(negated)) => Shape::Not(negated),
        _ => Shape::Simple(expression),
    }
}

/// Splits an expression at `&&` into the terms that must all hold.
pub(crate) fn terms(expression: &str) -> Vec<&str> {
    match shape(expression) {
        Shape::All(terms) => terms.into_iter().flat_map(self::terms).collect(),
        _ => vec![expression.trim()],
    }
}

/// Whether `expression` evaluates to `y` in `config`. Compiler tests such as `$(cc-option ...)` are
/// assumed to pass.
pub(crate) fn is_true(expression: &str, config: &BTreeMap<&str, &str>) -> bool {
    let value = |word: &'_ str| -> String {
        let is_literal = !word.trim().starts_with(|c: char| c.is_ascii_uppercase());
        let absent = if is_literal { word.trim() } else { "n" };
        config.get(word.trim()).copied().unwrap_or(absent).trim_matches('"').into()
    };
    match shape(expression) {
        Shape::Any(alternatives) => {
            alternatives.into_iter().any(|alternative| is_true(alternative, config))
        }
        Shape::All(terms) => terms.into_iter().all(|term| is_true(term, config)),
        Shape::Not(negated) => negated.contains('$') || !is_true(negated, config),
        Shape::Simple(term) if term.contains(['$', '<', '>']) => term
            .split_once(">=")
            .is_none_or(|(left, right)| value(left) != "n" || value(right) == "n"),
        Shape::Simple(term) => match (term.split_once("!="), term.split_once('=')) {
            (Some((left, right)), _) => value(left) != value(right),
            (_, Some((left, right))) => value(left) == value(right),
            _ => value(term) == "y",
        },
    }
}

/// The symbols to enable so that `expression` becomes true. For `&&`, every term is needed. For
/// `||`, the first alternative whose symbols exist in the tree is used, unless an alternative
/// already holds. `holds` says whether a symbol is always on.
pub(crate) fn needed(expression: &str, holds: Predicate<'_>, exists: Predicate<'_>) -> Vec<String> {
    match shape(expression) {
        Shape::Any(alternatives) => {
            let alternatives =
                alternatives.into_iter().map(|alternative| needed(alternative, holds, exists));
            let is_available = |name: &String| name != "COMPILE_TEST" && exists(name);
            let alternatives: Vec<_> =
                alternatives.filter(|alternative| alternative.iter().all(is_available)).collect();
            let is_met =
                alternatives.iter().any(|alternative| alternative.iter().all(|name| holds(name)));
            alternatives.into_iter().next().filter(|_| !is_met).unwrap_or_default()
        }
        Shape::All(terms) => terms.into_iter().flat_map(|it| needed(it, holds, exists)).collect(),
        Shape::Not(_) => Vec::new(),
        Shape::Simple(term) => {
            let term = term.replace(' ', "");
            let symbol = term.trim_end_matches("=y").trim_end_matches("!=n");
            let is_symbol =
                symbol.len() > 1 && symbol.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            Vec::from_iter(is_symbol.then(|| symbol.to_owned()))
        }
    }
}
