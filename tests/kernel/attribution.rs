//! Bisection and fix search on Linux in QEMU. The `loom` test driver has a history that is designed
//! to mislead them.

use abaci_demo::{Generated, Scenario};
use serde_json::{Value, json};

use crate::{
    kernel::demo::{exclusive_home, generate},
    support::Home,
};

struct Loom {
    home: Home,
    planted: Generated,
}

impl Loom {
    fn new(home: Home) -> Self {
        let driver = ("drivers/misc/loom.c", include_str!("../fixtures/loom/loom.c"));
        Self {
            home,
            planted: generate(
                &Scenario::parse(include_str!("../fixtures/loom/scenario.toml"), &[driver])
                    .unwrap(),
            ),
        }
    }

    fn hash(&self, feature: &str) -> String {
        self.planted.commits[feature].to_string()
    }

    /// Submits a crash. `report` is the first line of its log, and `body` is the reproducer's
    /// `main`, where `step(X)` calls the driver's ioctl.
    fn submit(&self, report: &str, body: &str) -> Value {
        let head = "#include <fcntl.h>\n#include <sys/ioctl.h>\n#include <sys/wait.h>\n#include <unistd.h>\n\
                    enum { START, TIE, CUT, DROP, MEASURE, WIND };\n#define step(it) ioctl(loom, 0x4c00, it)\n";
        self.home.write(
            "repro.c",
            format!("{head}int main(void) {{ int loom = open(\"/dev/loom\", O_RDWR); {body} }}\n"),
        );
        self.home.write("log", format!("{report}+0x1/0x2\n"));
        let repo = self.planted.repo.to_str().unwrap();
        let bug = self.home.json(&[
            "submit",
            "--log",
            "log",
            "--repro",
            "repro.c",
            "--repo",
            repo,
            "--upstream",
            &format!("{repo}#upstream"),
        ]);
        println!("{}", self.home.text(&["show", bug["id"].as_str().unwrap()]));
        bug
    }
}

fn has_note(bug: &Value, start: &str) -> bool {
    let experiments = bug["cause_bisection"]["experiments"].as_array().unwrap();
    let mut notes = experiments.iter().filter_map(|it| it["notes"].as_array()).flatten();
    notes.any(|note| note.as_str().unwrap().starts_with(start))
}

#[test]
#[ignore = "it is slow"]
fn causes_and_fixes_are_found_in_a_misleading_history() {
    let (home, _cores) = exclusive_home();
    let loom = Loom::new(home);

    let race = "step(START); if (!fork()) return step(TIE); usleep(__builtin_ia32_rdtsc() % 997 * 150); step(CUT); wait(0);";
    let bug = loom.submit("BUG: KASAN: use-after-free in loom_tie", race);
    assert!(
        bug["crash_rate"].as_f64().unwrap() < 0.75 && bug["confidence"].as_f64().unwrap() > 0.99
    );
    assert!(
        has_note(&bug, "unrelated: WARNING in loom_open")
            && has_note(&bug, "the kernel does not compile")
    );
    assert_eq!(
        json!([
            bug["cause"],
            bug["fix"]["commit"],
            bug["fix"]["prerequisites"][0]["commit"],
            bug["verified"]
        ]),
        json!([loom.hash("lockless-tie"), loom.hash("locked-tie"), loom.hash("lock-helper"), true])
    );
    assert_eq!(loom.home.json(&["bugs"])["bugs"][1]["title"], "WARNING in loom_open");

    let bug = loom.submit(
        "WARNING: CPU: 0 PID: 1 at drivers/misc/loom.c:1 loom_check",
        "step(START); step(DROP); step(MEASURE);",
    );
    assert!(has_note(&bug, "as KASAN: use-after-free Read in loom_measure"));
    assert_eq!(
        json!([bug["cause"], bug["masking"][0]["commit"], bug["fix"]["commit"], bug["verified"]]),
        json!([loom.hash("quick-drop"), loom.hash("hush"), loom.hash("forget-spool"), true])
    );

    let bug = loom.submit("BUG: KASAN: null-ptr-deref in loom_wind", "step(WIND);");
    assert_eq!(
        json!([
            bug["cause_subject"],
            bug["cause_provenance"],
            bug["fix"]["commit"],
            bug["verified"]
        ]),
        json!(["loom: wind the bobbin", "backport", loom.hash("bobbin"), true])
    );
}
