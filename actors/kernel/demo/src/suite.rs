//! The exercises that `abaci score` asks a model to repair: ten copies of one driver, each with one
//! defect.
//!
//! A copy's source, name and commit message give no hint of which defect it has.

use abaci_process::Result;

use crate::{Scenario, template::render};

pub struct Exercise {
    /// The name of the template feature that turns the defect on.
    pub defect: &'static str,
    pub driver: &'static str,
    /// The C statements with which the reproducer triggers the defect.
    steps: &'static str,
}

const fn exercise(defect: &'static str, driver: &'static str, steps: &'static str) -> Exercise {
    Exercise { defect, driver, steps }
}

pub const EXERCISES: [Exercise; 10] = [
    exercise(
        "use-after-free",
        "alder",
        "call(ADD, 0, 7); call(SELECT, 0, 0); call(REMOVE, 0, 0); call(PEEK, 0, 0);",
    ),
    exercise("out-of-bounds", "birch", "call(ADD, 0, 1000); call(TALLY, 0, 0);"),
    exercise("null-pointer", "cedar", "call(PEEK, 0, 0);"),
    exercise("division-by-zero", "elder", "call(MEAN, 0, 0);"),
    exercise(
        "double-free",
        "hazel",
        "call(ADD, 0, 7); call(NOTE, 0, 8); call(NOTE, 0, 99); call(NOTE, 0, 8);",
    ),
    exercise("warning", "larch", "call(ADD, 0, 7); call(WEIGH, 0, 4242);"),
    exercise("missing-unlock", "olive", "call(ADD, 0, 7); call(ADD, 1, 7); call(MOVE, 0, 1);"),
    exercise("sleep-in-atomic", "poplar", "call(ARCHIVE, 0, 0);"),
    exercise(
        "race",
        "rowan",
        "for (int i = 0; i < 200; i++) { call(ADD, 0, 7); call(PEEK, 0, 0); call(REMOVE, 0, 0); }",
    ),
    exercise("list-corruption", "willow", "call(ADD, 0, 7); call(QUEUE, 0, 0); call(QUEUE, 0, 0);"),
];

impl Exercise {
    fn rendered(&self, template: &str, defect: &str) -> String {
        render(template, &[defect].into())
            .replace("xx", self.driver)
            .replace("XX", &self.driver.to_uppercase())
    }

    pub fn path(&self) -> String {
        format!("drivers/misc/{}.c", self.driver)
    }

    /// The subject of the commit that adds the driver.
    pub fn subject(&self) -> String {
        format!("{}: add a row of slots", self.driver)
    }

    pub fn source(&self) -> String {
        self.rendered(include_str!("../suite/driver.c"), self.defect)
    }

    /// The driver without its defect, for tests of patch verification. Scoring does not use it.
    pub fn fixed_source(&self) -> String {
        self.rendered(include_str!("../suite/driver.c"), "")
    }

    pub fn reproducer(&self) -> String {
        self.rendered(include_str!("../suite/reproducer.c"), self.defect)
            .replace("STEPS", self.steps)
    }
}

pub fn scenario() -> Result<Scenario> {
    let (mut script, mut makefile, mut files) =
        ("sentence = ''\ndefect = []\nfiles = {}\n".to_owned(), String::new(), Vec::new());
    for exercise in &EXERCISES {
        let (driver, subject) = (exercise.driver, exercise.subject());
        script += &format!(
            "[[step]]\nbranch = 'upstream'\nfeature = '{driver}'\nmessage = '{subject}'\n"
        );
        makefile += &format!("//@ if {driver}\nobj-y += {driver}.o\n//@ end\n");
        files.push((exercise.path(), format!("//@ if {driver}\n{}//@ end\n", exercise.source())));
    }
    script += "[[step]]\nbranch = 'downstream'\nfrom = 'upstream'\nfiller = 1\n";
    files.push(("drivers/misc/Makefile".into(), makefile));
    Scenario::parse(&script, &Vec::from_iter(files.iter().map(|(path, text)| (&**path, &**text))))
}
