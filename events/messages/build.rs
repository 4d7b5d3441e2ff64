//! Makes a Rust type of each message in the catalogues, so that the compiler checks every use of one.
//!
//! The build fails if a catalogue has a syntax error, or if the two languages differ in their messages
//! or in a message's variables.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
    process::exit,
};

use fluent_syntax::ast::{Entry, Expression, InlineExpression, Pattern, PatternElement};

/// The variables of each message, by its code.
type Catalogue = BTreeMap<String, BTreeSet<String>>;

fn main() {
    println!("cargo::rerun-if-changed=locales");
    let (out, mut problems) = (env::var("OUT_DIR").expect("Cargo sets it"), Vec::new());
    let [english, chinese] =
        ["en", "zh"].map(|language| read(language, Path::new(&out), &mut problems));
    for code in BTreeSet::from_iter(english.keys().chain(chinese.keys())) {
        if english.get(code) != chinese.get(code) {
            let (en, zh) = (english.get(code), chinese.get(code));
            problems
                .push(format!("{code} has the variables {en:?} in English and {zh:?} in Chinese"));
        }
    }
    if !problems.is_empty() {
        eprintln!("{}", problems.join("\n"));
        exit(1);
    }
    let types = english.iter().map(|(code, variables)| {
        let fields = String::from_iter(variables.iter().map(|name| format!("{name}, ")));
        format!("define_message!({code} {{ {fields}}});\n")
    });
    fs::write(Path::new(&out).join("codes.rs"), String::from_iter(types))
        .expect("OUT_DIR is writable");
}

/// It also writes all files of the language as one, which the library embeds.
fn read(language: &str, out: &Path, problems: &mut Vec<String>) -> Catalogue {
    let files =
        fs::read_dir(Path::new("locales").join(language)).expect("the language has a folder");
    let (mut catalogue, mut whole) = (Catalogue::new(), String::new());
    for path in BTreeSet::from_iter(files.flatten().map(|file| file.path())) {
        let text = fs::read_to_string(&path).expect("a catalogue is UTF-8");
        let resource =
            fluent_syntax::parser::parse(text.as_str()).unwrap_or_else(|(resource, _)| resource);
        for entry in &resource.body {
            match entry {
                Entry::Message(message) => {
                    let (code, mut variables) = (message.id.name, BTreeSet::new());
                    message.value.iter().for_each(|value| add_variables(value, &mut variables));
                    if catalogue.insert(code.into(), variables).is_some() {
                        problems.push(format!("{}: {code} is defined twice", path.display()));
                    }
                }
                Entry::Junk { content } => {
                    problems.push(format!("{}: cannot parse {content}", path.display()))
                }
                _ => {}
            }
        }
        whole += &format!("{text}\n");
    }
    fs::write(out.join(format!("{language}.ftl")), whole).expect("OUT_DIR is writable");
    catalogue
}

fn add_variables(pattern: &Pattern<&str>, variables: &mut BTreeSet<String>) {
    for element in &pattern.elements {
        let PatternElement::Placeable { expression } = element else { continue };
        let (Expression::Inline(value) | Expression::Select { selector: value, .. }) = expression;
        if let InlineExpression::VariableReference { id } = value {
            variables.insert(id.name.into());
        }
        if let Expression::Select { variants, .. } = expression {
            variants.iter().for_each(|variant| add_variables(&variant.value, variables));
        }
    }
}
