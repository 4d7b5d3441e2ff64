//! The "kernel" here is a C program that gcc builds, and a crash is a non-zero exit status.

use std::{collections::BTreeMap, process::Command};

use abaci_git::testing::Sample;

use super::*;

/// Twelve functions that nothing calls. Each `version` changes them all.
fn filler(name: &str, version: u32) -> String {
    let function = |at| format!("int {name}_{at}(void)\n{{\n\treturn {at} + {version};\n}}\n\n");
    (0..12).map(function).collect()
}

/// Commits a release in which every filler file changes.
fn release(sample: &Sample, version: u32, files: &[(&str, &str)]) -> Hash {
    let fillers = Vec::from_iter(
        (0..10).map(|at| (format!("other{at}.c"), filler(&format!("other{at}"), version))),
    );
    let fillers = fillers.iter().map(|(path, text)| (path.as_str(), text.as_str()));
    sample.commit("release", &Vec::from_iter(fillers.chain(files.iter().copied())))
}

fn test(sample: &Sample, onto: Hash, mail: &[u8]) -> Outcome {
    let file = sample.directory.path().join("mail");
    std::fs::write(&file, mail).unwrap();
    sample.git(&["checkout", "-qf", "--detach", &onto.to_string()]);
    sample.git(&["am", file.to_str().unwrap()]);
    let shell = |script| {
        Command::new("sh").args(["-c", script]).current_dir(sample.repo()).output().unwrap()
    };
    let built = shell("cat other*.c | gcc -Werror=implicit -o ../program main.c lib.c -xc -");
    match built.status.success() {
        false => Outcome::DoesNotBuild(String::from_utf8(built.stderr).unwrap()),
        true if shell("../program").status.success() => Outcome::Clean,
        true => Outcome::NotClean,
    }
}

/// Returns the changed definitions of the final patch, and the outcome of each build.
fn narrow(sample: &Sample, change: Change<'_>, onto: Hash) -> (Vec<String>, Vec<Outcome>) {
    let leads =
        Leads { functions: &["main".into()], files: &["main.c".into()], ..Leads::default() };
    let narrowing = Narrowing::new(&sample.store, change, onto, &leads).unwrap();
    let mut tried = BTreeMap::<Vec<u8>, Outcome>::new();
    loop {
        let places = match narrowing.step(|mail| tried.get(mail).cloned(), true).unwrap() {
            Step::Try(mail) => {
                tried.insert(mail.clone(), test(sample, onto, &mail));
                continue;
            }
            Step::Found { mail, places, .. } => {
                assert!(matches!(tried[&mail], Outcome::Clean));
                places
            }
            Step::NotFound => Vec::new(),
        };
        let name = |it: Place| format!("{} {}", it.file, it.definition.unwrap_or_default());
        return (places.into_iter().map(name).collect(), tried.into_values().collect());
    }
}

const MAIN: &str = "#include \"lib.h\"\n\nint main(void)\n{\n\treturn look_up(9);\n}\n";
const HEADER: &str = "int look_up(int index);\n";
const BROKEN: &str = "#include \"lib.h\"\n\nint look_up(int index)\n{\n\treturn index;\n}\n";

fn broken_release(sample: &Sample) -> Hash {
    release(sample, 0, &[("main.c", MAIN), ("lib.h", HEADER), ("lib.c", BROKEN)])
}

#[test]
fn a_fix_comes_with_the_definitions_that_it_uses_and_nothing_else() {
    let sample = Sample::new();
    let tip = broken_release(&sample);
    let header = format!("#define TABLE_SIZE 9\n\n{HEADER}\n#define UNRELATED_SIZE 1\n");
    let fixed = BROKEN.replace("return index", "return index % TABLE_SIZE");
    let fix = release(&sample, 1, &[("lib.h", &header), ("lib.c", &fixed)]);
    let (places, builds) = narrow(&sample, Change::Backport(fix), tip);
    assert_eq!(places, ["lib.c look_up", "lib.h TABLE_SIZE"]);
    assert!(builds.len() <= 12, "{}", builds.len());
    assert!(!builds.iter().any(|it| matches!(it, Outcome::DoesNotBuild(_))));
}

#[test]
fn a_need_that_only_the_compiler_sees_is_learned_and_an_earlier_release_supplies_it() {
    let sample = Sample::new();
    let tip = broken_release(&sample);
    release(&sample, 1, &[("lib.h", &format!("#define N 9\n\n{HEADER}"))]);
    let fix = release(&sample, 2, &[("lib.c", &BROKEN.replace("index;", "index % N;"))]);
    let (places, builds) = narrow(&sample, Change::Backport(fix), tip);
    assert_eq!(places, ["lib.c look_up", "lib.h N"]);
    assert!(builds.iter().any(|it| matches!(it, Outcome::DoesNotBuild(_))));
}

#[test]
fn a_missing_member_is_found_although_another_type_has_its_name() {
    let sample = Sample::new();
    let header = |member| {
        format!("struct a {{\n\tint owner;\n}};\n\nstruct b {{\n\tint id;\n{member}}};\n\n{HEADER}")
    };
    let tip = release(&sample, 0, &[("main.c", MAIN), ("lib.h", &header("")), ("lib.c", BROKEN)]);
    let fixed = BROKEN.replace("return index", "return (struct b){ .owner = 0 }.owner");
    let fix = release(&sample, 1, &[("lib.h", &header("\tlong owner;\n")), ("lib.c", &fixed)]);
    assert_eq!(narrow(&sample, Change::Backport(fix), tip).0, ["lib.c look_up", "lib.h b"]);
}

#[test]
fn a_new_member_comes_with_its_first_value_and_costs_no_failed_build() {
    let sample = Sample::new();
    let header = |member| format!("struct queue {{\n\tint id;\n{member}}};\n\n{HEADER}");
    let lib = |set_up, result| {
        format!(
            "#include \"lib.h\"\n\nvoid queue_alloc(struct queue *q)\n{{\n{set_up}}}\n\n\
             int look_up(int index)\n{{\n\tstruct queue q = {{ 0 }};\n\n\treturn {result};\n}}\n"
        )
    };
    let (old, new) = (lib("", "index"), lib("\tq->owner = -1;\n", "q.owner"));
    let tip = release(&sample, 0, &[("main.c", MAIN), ("lib.h", &header("")), ("lib.c", &old)]);
    let fix = release(&sample, 1, &[("lib.h", &header("\tint owner;\n")), ("lib.c", &new)]);
    let (places, builds) = narrow(&sample, Change::Backport(fix), tip);
    assert_eq!(places, ["lib.c look_up", "lib.c queue_alloc", "lib.h queue"]);
    assert!(!builds.iter().any(|it| matches!(it, Outcome::DoesNotBuild(_))));
}

#[test]
fn a_renamed_member_brings_its_old_users_and_no_other_piece_that_has_its_name() {
    let sample = Sample::new();
    let header = |member| format!("struct b {{\n\tint {member};\n}};\n\n{HEADER}");
    let lib = |member, other, result| {
        format!(
            "#include \"lib.h\"\n\nstruct b one;\n\nint user(void)\n{{\n\treturn one.{member};\n}}\n\n\
             int stranger(int name)\n{{\n\treturn {other};\n}}\n\n\
             int look_up(int index)\n{{\n\treturn {result};\n}}\n"
        )
    };
    let (old, new) = (lib("name", "0", "index"), lib("count", "name", "one.count"));
    let tip = release(&sample, 0, &[("main.c", MAIN), ("lib.h", &header("name")), ("lib.c", &old)]);
    let fix = release(&sample, 1, &[("lib.h", &header("count")), ("lib.c", &new)]);
    let places = narrow(&sample, Change::Backport(fix), tip).0;
    assert_eq!(places, ["lib.c look_up", "lib.c user", "lib.h b"]);
}

#[test]
fn an_error_inside_a_macro_is_laid_to_the_code_that_uses_it() {
    let sample = Sample::new();
    let header = |width, other| {
        format!(
            "#define SIZE(x) sizeof(x)\n\nstruct b {{\n\tint state{width};\n}};\n\n{HEADER}\n#define OTHER {other}\n"
        )
    };
    let tip =
        release(&sample, 0, &[("main.c", MAIN), ("lib.h", &header(":8", 0)), ("lib.c", BROKEN)]);
    let fixed = BROKEN.replace("return index", "struct b one;\n\n\treturn !SIZE(one.state)");
    let fix = release(&sample, 1, &[("lib.h", &header("", 1)), ("lib.c", &fixed)]);
    assert_eq!(narrow(&sample, Change::Backport(fix), tip).0, ["lib.c look_up", "lib.h b"]);
}

#[test]
fn a_new_signature_is_taken_with_its_prototype_and_its_callers() {
    let sample = Sample::new();
    let tip = broken_release(&sample);
    let widen = |text: &str| text.replace("int index", "int index, int size");
    let (main, lib) = (MAIN.replace("9", "9, 9"), widen(BROKEN).replace("index;", "index % size;"));
    let fix = release(&sample, 1, &[("main.c", &main), ("lib.h", &widen(HEADER)), ("lib.c", &lib)]);
    let (places, builds) = narrow(&sample, Change::Backport(fix), tip);
    assert_eq!(places, ["lib.c look_up", "lib.h ", "main.c main"]);
    assert!(!builds.iter().any(|it| matches!(it, Outcome::DoesNotBuild(_))));
}

#[test]
fn two_distant_hunks_that_are_both_needed_are_found() {
    let sample = Sample::new();
    let main = "int other2_0(void), other7_5(void);\n\nint main(void)\n{\n\t\
                return other2_0() != 1 || other7_5() != 6;\n}\n";
    let tip = release(&sample, 0, &[("main.c", main), ("lib.c", "")]);
    let fix = release(&sample, 1, &[]);
    let (places, builds) = narrow(&sample, Change::Backport(fix), tip);
    assert_eq!(places, ["other2.c other2_0", "other7.c other7_5"]);
    assert!(builds.len() <= 20, "{}", builds.len());
}

#[test]
fn a_hunk_that_only_cures_the_harm_of_an_unneeded_one_is_left_out() {
    let sample = Sample::new();
    let main = |fault, check| {
        format!(
            "int other5_0(void);\n\nint look_up(void)\n{{\n\treturn {fault};\n}}\n\n\
             int main(void)\n{{\n\treturn look_up(){check};\n}}\n"
        )
    };
    let tip = release(&sample, 0, &[("main.c", &main(1, "")), ("lib.c", "")]);
    let fix = release(&sample, 1, &[("main.c", &main(0, " || !other5_0()"))]);
    assert_eq!(narrow(&sample, Change::Backport(fix), tip).0, ["main.c look_up"]);
}

#[test]
fn a_big_cause_is_narrowed_although_its_revert_conflicts() {
    let sample = Sample::new();
    let good = BROKEN.replace("return index", "return 0");
    release(&sample, 0, &[("main.c", MAIN), ("lib.h", HEADER), ("lib.c", &good)]);
    let cause = release(&sample, 1, &[("lib.c", BROKEN)]);
    let tip = release(&sample, 2, &[]);
    assert_eq!(narrow(&sample, Change::Revert(cause, ""), tip).0, ["lib.c look_up"]);
}

#[test]
fn a_release_without_the_fix_gives_no_patch_after_a_few_builds() {
    let sample = Sample::new();
    let (tip, other) = (broken_release(&sample), release(&sample, 1, &[]));
    let (places, builds) = narrow(&sample, Change::Backport(other), tip);
    assert_eq!((places.len(), builds.len() <= 5), (0, true), "{}", builds.len());
}

#[test]
fn a_lock_and_its_release_on_an_error_path_stay_together() {
    let function = |lock: &str, unlock: &str| {
        let gap = "\tstep();\n".repeat(6);
        format!("int f(void)\n{{\n{lock}{gap}{unlock}{gap}\treturn {};\n}}\n", lock.len())
    };
    let sample = Sample::new();
    let tip = sample.commit("old", &[("a.c", &function("", ""))]);
    let fix = sample.commit("new", &[("a.c", &function("\trcu_lock();\n", "\trcu_unlock();\n"))]);
    let pieces = Pieces::of(sample.store.forced_change(Change::Backport(fix), tip, "").unwrap());
    assert_eq!(Vec::from_iter(pieces.list.iter().map(|it| it.hunks.len())), [2, 1]);
}

#[test]
fn hunks_that_share_an_old_variable_stay_together_only_as_a_pair_or_as_moved_code() {
    let sizes = |[old_first, old_last]: [&str; 2], [first, last]: [&str; 2]| {
        let function = |first: &str, last: &str| {
            let gap = "\tstep(dev);\n".repeat(6);
            format!("void f(struct device *dev)\n{{\n{gap}{first}{gap}{last}}}\n")
        };
        let sample = Sample::new();
        let tip = sample.commit("old", &[("a.c", &function(old_first, old_last))]);
        let fix = sample.commit("new", &[("a.c", &function(first, last))]);
        let change = sample.store.forced_change(Change::Backport(fix), tip, "").unwrap();
        Vec::from_iter(Pieces::of(change).list.iter().map(|it| it.hunks.len()))
    };
    assert_eq!(sizes(["", ""], ["\tcheck(dev);\n", "\tcount(dev);\n"]), [1, 1]);
    assert_eq!(sizes(["", ""], ["\tdev_hold(dev);\n", "\tdev_put(dev);\n"]), [2]);
    assert_eq!(sizes(["\tnotify(dev);\n", ""], ["", "\tnotify(dev);\n"]), [2]);
}

#[test]
fn the_use_of_a_new_member_needs_its_initialisation() {
    let file = |member, setup, usage| {
        format!(
            "struct s {{\n\tint a;\n{member}}};\n\nvoid f(void)\n{{\n{setup}}}\n\nvoid g(void)\n{{\n{usage}}}\n"
        )
    };
    let sample = Sample::new();
    let tip = sample.commit("old", &[("a.c", &file("", "", ""))]);
    let new = file("\tsem_t guard;\n", "\tinit_sem(&it->guard);\n", "\tdown(&it->guard);\n");
    let fix = sample.commit("new", &[("a.c", &new)]);
    let pieces = Pieces::of(sample.store.forced_change(Change::Backport(fix), tip, "").unwrap());
    assert_eq!(Needs::of(&pieces).closure(&[2]), [0, 1, 2]);
}
