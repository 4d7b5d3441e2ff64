//! Fills a budget with the suspects and what they need, the most telling first.

use abaci_csource::{Kind, Source};
use abaci_process::Result;
use abaci_report::Report;

use crate::{
    Context, Includes,
    files::{Files, Found},
    needs,
    suspects::{self, Suspect},
};

/// The suspects whose callers and neighbours are shown.
const PRIME_SUSPECTS: usize = 3;
const MOST_CALLEES: usize = 8;
const MOST_CALLERS: usize = 4;
const MOST_NEIGHBOURS: usize = 6;
/// What a piece's heading takes, in bytes.
const HEADING: usize = 110;

/// The functions that commits change, each as its file and name.
#[derive(Debug, Default)]
pub struct Hints {
    pub cause: Vec<(String, String)>,
    /// Of a fix that is to be adapted to this tree.
    pub fix: Vec<(String, String)>,
}

struct Window<'a> {
    files: &'a Files<'a>,
    left: usize,
    taken: Vec<Found>,
    context: Context,
}

/// `budget` is in bytes of text. The first suspect is given whole even if it is larger.
pub fn gather(
    source: &Source<'_>,
    report: &Report,
    hints: &Hints,
    budget: usize,
) -> Result<Context> {
    let files = Files::new(source);
    let (suspects, omitted) = suspects::rank(&files, report, hints)?;
    let context = Context { omitted, ..Context::default() };
    let mut window = Window { files: &files, left: budget, taken: Vec::new(), context };
    let near = Vec::from_iter(suspects.iter().filter(|it| !it.is_distant));
    let (prime, rest) = near.split_at(near.len().min(PRIME_SUSPECTS));

    prime.iter().for_each(|it| window.suspect(it));
    prime.iter().for_each(|it| window.definitions(&it.found, true));
    rest.iter().for_each(|it| window.suspect(it));
    for Suspect { name, found, .. } in prime {
        window.functions(needs::callees(found), MOST_CALLEES, format!("{name} calls it"));
        window.functions(needs::callers(&files, found), MOST_CALLERS, format!("it calls {name}"));
    }
    for Suspect { name, found, .. } in prime.iter().take(2) {
        window.functions(
            needs::neighbours(found),
            MOST_NEIGHBOURS,
            format!("it uses members that {name} does"),
        );
    }
    let functions =
        Vec::from_iter(window.taken.iter().filter(|it| it.item().kind == Kind::Function).cloned());
    functions.iter().for_each(|it| window.definitions(it, true));
    suspects.iter().filter(|it| it.is_distant).for_each(|it| window.suspect(it));
    prime.iter().for_each(|it| window.definitions(&it.found, false));

    let mut context = window.context;
    let rank = |file: &str, start| {
        suspects
            .iter()
            .position(|it| it.found.file.path == file && it.found.item().span.start == start)
    };
    context.functions.sort_by_key(|it| rank(&it.file, it.bytes.start).unwrap_or(usize::MAX));
    context.definitions.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    for file in prime.iter().map(|it| &it.found.file) {
        if context.includes.iter().all(|it| it.file != file.path) {
            let headers = file.each(Kind::Include).map(|it| it.item().name.clone()).collect();
            context.includes.push(Includes { file: file.path.clone(), headers });
        }
    }
    Ok(context)
}

impl Window<'_> {
    /// Says whether it is newly taken.
    fn take(&mut self, found: &Found, name: &str, role: String) -> bool {
        let size = found.text().len() + HEADING;
        if self.taken.contains(found) || size > self.left && !self.taken.is_empty() {
            return false;
        }
        self.left = self.left.saturating_sub(size);
        self.taken.push(found.clone());
        let is_function = found.item().kind == Kind::Function;
        let pieces =
            if is_function { &mut self.context.functions } else { &mut self.context.definitions };
        pieces.push(found.piece(name, role));
        true
    }

    fn suspect(&mut self, Suspect { name, found, roles, .. }: &Suspect) {
        if !self.take(found, name, roles.join("; ")) && !self.taken.contains(found) {
            self.context.omitted.push(name.clone());
        }
    }

    fn functions(&mut self, found: Vec<Found>, most: usize, role: String) {
        // The twin under another `#ifdef` of a function that is shown would only mislead.
        let new = found.iter().filter(|it| {
            let is_twin = |other: &Found| {
                other.file.path == it.file.path
                    && other.item().kind == Kind::Function
                    && other.item().name == it.item().name
            };
            !self.taken.iter().any(is_twin) && self.take(it, &it.item().name, role.clone())
        });
        new.take(most).for_each(drop);
    }

    /// Those of its subsystem, with what they use in turn, or else the rest.
    fn definitions(&mut self, function: &Found, own: bool) {
        let mut users = vec![function.clone()];
        for _ in 0..2 {
            for user in std::mem::take(&mut users) {
                for (found, _) in needs::definitions(self.files, &function.file, &user)
                    .into_iter()
                    .filter(|it| it.1 == own)
                {
                    let is_new = self.take(
                        &found,
                        &found.item().name,
                        format!("{} uses it", user.item().name),
                    );
                    users.extend((is_new && own).then_some(found));
                }
            }
        }
    }
}
