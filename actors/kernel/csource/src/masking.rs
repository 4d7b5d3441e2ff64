//! Tells from a commit's diff that it hides a crash and leaves its defect.
//!
//! Each rule asks that the commit do nothing else, so one that also mends something passes.

use std::sync::LazyLock;

use abaci_git::{Hash, Store};
use abaci_process::Result;
use regex::Regex;

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {
        $(static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("valid"));)*
    };
}

patterns! {
    COMMENT = r"(?ms)/\*.*?(\*/|\z)|//.*?$|^\s*\*(\s.*?|/)?$";
    STRING = r#""(\\.|[^"\\])*""#;
    WORD = r"\w+|[^\w\s()]";
    BLINDFOLD = r"no_(sanitize|kasan|kcsan)\w*|-fno-sanitize|debug_locks_off|(KASAN|UBSAN|KCSAN)_SANITIZE\S*\s*:?=\s*n|kasan_disable_current|\w+_NOCHECK|lockdep_off|lockdep_set_no(validate|track)_class";
    CHECK = r"\b((VM_)?(WARN|BUG)(_ON)?(_ONCE)?|lockdep_assert\w*|might_sleep|refcount_\w+)\s*\(";
    // A statement that only tells, with the condition and braces that are there for it alone.
    REPORT = r"(if\s*\([^;{}]*\)\s*\{\s*((VM_)?(WARN|BUG)\w*|pr_\w+|dev_(warn|err|info|dbg)\w*|printk)\s*\([^;]*;\s*\})|(?m)^\s*(if\s*\([^;{}]*\)\s*)?((VM_)?(WARN|BUG)\w*|lockdep_assert\w*|might_sleep|pr_\w+|dev_(warn|err|info|dbg)\w*|printk)\s*\([^;]*;";
    WRAPPER = r#"\b((VM_)?WARN(_ON)?(_ONCE)?|unlikely)\b|,\s*""[^;{)]*"#;
    TRIVIAL = r"^\s*([{}]|break;|return( -E[A-Z]+| 0| NULL)?;|#\s*(if|else|endif).*)?\s*$";
    ENTRY = r"^\s*(case .*:|\.\w+\s*=\s*\w+,|\{.*\},|(\w+_)?(register|create)(_\w+)?\(.*|obj-.*)";
    NAME = r"^\s*(#\s*define\s+\w+\s+_IO|\.name\s*=)";
    GATE = r"capable\(|IS_ENABLED\(";
    SILENCER = r"kmemleak_(ignore|not_leak|no_scan|free)|kasan_unpoison|panic_on_\w+|console_loglevel|\bnoinstr\b|_kernel_nofault|KCOV_INSTRUMENT|#\s*(undef|define)\s+(VM_)?(WARN|BUG)";
    EFFECT = r"\b(return|goto|break|continue)\b|\w\s*\(|[^=!<>]=[^=]|\+\+|--";
    SWITCH = r"module_param\w*\((\w+)";
}

/// The code that a commit removes and adds, without comments.
#[derive(Default)]
struct Change {
    removed: String,
    added: String,
    /// Whether it adds a return that leaves the code after it dead, or that is all of a `case`.
    cuts_short: bool,
}

/// Why the commit only masks a crash whose stack has `functions`, if it does.
pub fn masking(store: &Store, commit: Hash, functions: &[String]) -> Result<Option<&'static str>> {
    Ok(Change::of(&store.diff(commit, 2)?).masking(functions))
}

/// Why a diff that nobody has reviewed is taken for a mask. More counts against it than against a
/// commit of upstream's.
pub(crate) fn of_proposal(diff: &str, functions: &[String]) -> Option<&'static str> {
    let change = Change::of(diff);
    let count =
        |pattern: &Regex| [&change.removed, &change.added].map(|it| pattern.find_iter(it).count());
    let effects = [&change.removed, &change.added].map(|code| {
        EFFECT.find_iter(&REPORT.replace_all(&STRING.replace_all(code, "\"\""), "")).count()
    });
    // To take out a get or a put is how a wrong count is mended.
    let is_check = |it: &regex::Match<'_>| !it.as_str().starts_with("refcount_");
    let checks =
        [&change.removed, &change.added].map(|it| CHECK.find_iter(it).filter(is_check).count());
    let silencers = count(&SILENCER);
    let rules = [
        (silencers[1] > silencers[0], "it keeps a detector from seeing or reporting"),
        (
            checks[1] < checks[0] && effects[1] <= effects[0],
            "it drops a check and puts nothing in its place",
        ),
    ];
    change.masking(functions).or(rules.into_iter().find(|rule| rule.0).map(|rule| rule.1))
}

/// The code that a diff removes and adds, without comments.
pub(crate) fn sides(diff: &str) -> [String; 2] {
    let Change { removed, added, .. } = Change::of(diff);
    [removed, added]
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl Change {
    fn of(diff: &str) -> Self {
        let mut change = Self::default();
        for file in format!("\n{diff}").split("\ndiff --git ").skip(1) {
            let path = file.lines().next().unwrap_or_default();
            let is_text = ["Documentation/", "tools/", "samples/", "MAINTAINERS"]
                .iter()
                .any(|it| path.starts_with(&format!("a/{it}")));
            for hunk in file.split("\n@@").skip(1).filter(|_| !is_text) {
                let lines = Vec::from_iter(
                    hunk.lines().skip(1).filter_map(|line| line.split_at_checked(1)),
                );
                for (sign, text) in [("-", &mut change.removed), ("+", &mut change.added)] {
                    let own = Vec::from_iter(lines.iter().filter(|it| it.0 == sign).map(|it| it.1));
                    *text += &(COMMENT.replace_all(&own.join("\n"), "") + "\n");
                }
                let after =
                    Vec::from_iter(lines.iter().filter(|it| {
                        it.0 != "-" && !COMMENT.replace_all(it.1, "").trim().is_empty()
                    }));
                let removes_a_call = lines.iter().any(|it| it.0 == "-" && it.1.contains('('));
                change.cuts_short |= after.windows(3).any(|three| {
                    let [before, own, next] = [three[0].1, three[1].1, three[2].1];
                    let is_conditional = indentation(before) < indentation(own)
                        && !before.trim_end().ends_with(['{', ':']);
                    let leaves_dead_code = indentation(next) == indentation(own) && !is_conditional;
                    let is_whole_case = before.trim().starts_with("case ") && removes_a_call;
                    three[1].0 == "+"
                        && own.trim().starts_with("return")
                        && (leaves_dead_code || is_whole_case)
                });
            }
        }
        change
    }

    fn masking(&self, functions: &[String]) -> Option<&'static str> {
        let gains = |pattern: &Regex| {
            pattern.find_iter(&self.added).count() > pattern.find_iter(&self.removed).count()
        };
        let loses = |pattern: &Regex| {
            pattern.find_iter(&self.added).count() < pattern.find_iter(&self.removed).count()
        };
        let [removed, added] = [&self.removed, &self.added]
            .map(|code| REPORT.replace_all(&STRING.replace_all(code, "\"\""), "").into_owned());
        let logic = |code: &str| {
            let code = WRAPPER.replace_all(code, "").replace("refcount_", "atomic_");
            Vec::from_iter(WORD.find_iter(&code).map(|it| it.as_str().to_owned()))
        };
        let lines = |code: &'_ str| {
            Vec::from_iter(code.lines().filter(|it| !it.trim().is_empty()).map(str::to_owned))
        };
        let (old, new) = (lines(&removed), lines(&added));
        let adds_no_logic =
            new.iter().all(|line| TRIVIAL.is_match(line) || line.contains("BROKEN"));
        let defines = |line: &String| {
            indentation(line) == 0 && functions.iter().any(|it| line.contains(&format!("{it}(")))
        };
        let switches = Vec::from_iter(SWITCH.captures_iter(&added).map(|it| it[1].to_owned()));
        let is_gate =
            |line: &String| GATE.is_match(line) || switches.iter().any(|it| line.contains(it));

        let rules = [
            (gains(&BLINDFOLD), "it turns off the detector that reports the crash"),
            (loses(&CHECK) && logic(&removed) == logic(&added), "it only drops the warning"),
            (adds_no_logic && old.iter().any(defines), "it only removes the code that crashes"),
            (
                adds_no_logic
                    && (self.cuts_short
                        || old.is_empty()
                            && new.iter().any(|it| it.contains("#if") || it.contains("BROKEN"))),
                "it only turns off the code that crashes",
            ),
            (
                adds_no_logic && old.iter().any(|it| ENTRY.is_match(it)),
                "it only removes the reproducer's way in",
            ),
            (
                !old.is_empty()
                    && !new.is_empty()
                    && old.iter().chain(&new).all(|it| NAME.is_match(it)),
                "it only renames or renumbers the reproducer's way in",
            ),
            (
                old.is_empty()
                    && new.iter().any(is_gate)
                    && new.iter().all(|it| is_gate(it) || TRIVIAL.is_match(it)),
                "it only puts the code that crashes behind a privilege or a switch",
            ),
        ];
        rules.into_iter().find(|rule| rule.0).map(|rule| rule.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(hunk: &str) -> Option<&'static str> {
        Change::of(&format!(
            "diff --git a/d/a.c b/d/a.c\n--- a/d/a.c\n+++ b/d/a.c\n@@ -1 +1 @@\n{hunk}\n"
        ))
        .masking(&["dev_use".into()])
    }

    #[test]
    fn each_way_of_hiding_a_crash_is_named() {
        for (hunk, why) in [
            ("-\tWARN_ON(n > 4);\n+\t/* Too noisy. */", "drops the warning"),
            (
                "-\tWARN_ONCE(n > 4,\n-\t\t\"n; is %d\", n);\n+\tif (n > 4)\n+\t\tpr_debug(\"big\");",
                "drops the warning",
            ),
            ("-\tif (WARN_ON_ONCE(!p))\n+\tif (unlikely(!p))\n \t\treturn;", "drops the warning"),
            ("-\tif (n > 4) {\n-\t\tWARN(1, \"big\");\n-\t}", "drops the warning"),
            ("-\trefcount_inc(&p->n);\n+\tatomic_inc(&p->n);", "drops the warning"),
            (
                "-static int dev_use(void)\n+static __no_sanitize_address int dev_use(void)",
                "detector",
            ),
            ("-static int dev_use(void)\n-{\n-\treturn p->n;\n-}", "removes the code"),
            (" {\n+\treturn -EOPNOTSUPP;\n+\n \tlock(p);", "turns off the code"),
            (
                " \tcase USE:\n-\t\treturn dev_use();\n+\t\treturn -ENOTTY;\n \tcase OTHER:",
                "turns off the code",
            ),
            ("+#if 0\n \tdev_use();\n+#endif", "turns off the code"),
            ("-\tcase USE:\n-\t\treturn dev_use();", "way in"),
            ("-\t.write = dev_write,", "way in"),
            ("-#define USE _IO('d', 1)\n+#define USE _IO('d', 9)", "renumbers"),
            (" {\n+\tif (!capable(CAP_SYS_ADMIN))\n+\t\treturn -EPERM;\n \tlock(p);", "privilege"),
            (
                "+static bool on;\n+module_param(on, bool, 0);\n {\n+\tif (!on)\n+\t\treturn -EPERM;",
                "switch",
            ),
        ] {
            assert!(
                verdict(hunk).is_some_and(|it| it.contains(why)),
                "{hunk}: {:?}",
                verdict(hunk)
            );
        }
    }

    #[test]
    fn true_fixes_pass() {
        for hunk in [
            "-\tWARN_ON(n > 4);\n+\tif (n > 4)\n+\t\treturn -EINVAL;\n \tuse(n);",
            " \tlock(p);\n+\tif (!p)\n+\t\treturn -ENOENT;\n \tuse(p);",
            " \tif (n > 4) {\n \t\tpr_err(\"big\");\n+\t\treturn -EINVAL;\n \t}",
            " \tif (!p)\n-\t\tgoto out;\n+\t\treturn -ENOMEM;\n \tuse(p);",
            "-\tkfree(p);",
            "-\tunregister_netdev(dev);",
            "-\tdev_use();",
            " \tkfree(p);\n+\tp = NULL;",
            "-\tkfree(p);\n \tWARN_ON(p->n);\n+\tkfree(p);",
            "-\tWARN_ON(n >= 4);\n+\tWARN_ON(n > 4);",
            "-static int dev_use(void)\n+static int dev_use_locked(struct p *p)",
            "-\t*p = 0;\n-\tWARN_ON(n);\n+\t*q = 0;",
            "",
        ] {
            assert_eq!(verdict(hunk), None, "{hunk}");
        }
    }
}
