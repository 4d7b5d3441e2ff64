//! A template holds every version of a file. Lines of the form `//@ if NAME`, `//@ else` and `//@
//! end` select the parts that belong to each feature.

use std::collections::BTreeSet;

pub(crate) fn render(template: &str, features: &BTreeSet<&str>) -> String {
    let mut conditions: Vec<bool> = Vec::new();
    let mut text = String::new();
    for line in template.split_inclusive('\n') {
        match line.trim().strip_prefix("//@ ") {
            Some("end") => drop(conditions.pop()),
            Some("else") => conditions.last_mut().into_iter().for_each(|holds| *holds = !*holds),
            Some(condition) => {
                conditions.push(features.contains(condition.trim_start_matches("if ")))
            }
            None if conditions.iter().all(|holds| *holds) => text.push_str(line),
            None => {}
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_nest() {
        let template = "0\n//@ if a\n//@ if b\nab\n//@ else\na\n//@ end\n//@ else\nnone\n//@ end\n";
        let with = |features: &[&str]| render(template, &features.iter().copied().collect());
        assert_eq!(
            [with(&["b"]), with(&["a"]), with(&["a", "b"])],
            ["0\nnone\n", "0\na\n", "0\nab\n"]
        );
    }
}
