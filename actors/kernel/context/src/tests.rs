use std::{fs, path::Path, process::Command};

use abaci_csource::{Kind, Source, outline};
use abaci_process::{Arch, Cancel};

use crate::{files::Files, *};

const DRIVER: &str = "#include <linux/dev.h>\n#include <linux/big.h>\n#include \"own.h\"\n\n\
#ifndef FAST\nstatic int peek(struct box *b) { return 0; }\n#else\n\
static int peek(struct box *b)\n\t__must_hold(&b->lock)\n{\n\treturn pick(b) + b->next->size * SCALE;\n}\n#endif\n\n\
static int pick(struct box *b) { return b->size; }\n\
static void link(struct box *a, struct box *b) { a->next = b; }\n\
static void drop(struct box *b) { /* caf\u{e9} */ kfree(b); }\n\
static void idle(void) { }\n\
SYSCALL_DEFINE1(look, int, fd)\n{\n\treturn peek(find(fd));\n}\n";
const LOG: &str = "BUG: KASAN: use-after-free in peek+0x1/0x9\nRead of size 4 at addr ffff888001000000 by task a/1\n\
Call Trace:\n peek+0x1/0x9\n __x64_sys_look+0x1/0x9\n do_syscall_64+0x1/0x9\n\n\
Freed by task 1:\n kfree+0x1/0x9\n drop+0x1/0x9\n\n==================================================================\n";

fn tree() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let latin = DRIVER.chars().map(|c| c as u8).collect::<Vec<_>>();
    for (path, text) in [
        ("drivers/dev/dev.c", &latin[..]),
        ("drivers/dev/own.h", b"struct box { struct box *next; struct tag tag; };\nstruct tag { int a; };\nstruct unused { int a; };\n"),
        ("include/linux/dev.h", b"#define SCALE 4\n"),
        ("include/linux/big.h", b"#define size length\n"),
        ("include/linux/more.h", b""),
        ("net/other.c", b"static int peek(int longer_than_the_other_one_by_far)\n{\n\treturn longer_than_the_other_one_by_far + longer_than_the_other_one_by_far;\n}\nstatic void drop(void)\n{\n}\n"),
    ] {
        fs::create_dir_all(root.path().join(path).with_file_name("")).unwrap();
        fs::write(root.path().join(path), text).unwrap();
    }
    root
}

fn source(root: &Path) -> Source<'static> {
    Source::without_listing(root, Arch::X86_64, &Cancel::default()).unwrap()
}

fn gathered(root: &Path, hints: &Hints, budget: usize) -> Context {
    gather(&source(root), &abaci_report::parse(LOG.as_bytes()).unwrap(), hints, budget).unwrap()
}

fn names(pieces: &[Piece]) -> Vec<&str> {
    pieces.iter().map(|it| it.name.as_str()).collect()
}

#[test]
fn the_stacks_select_the_right_file_ifdef_variant_and_definitions() {
    let context = gathered(tree().path(), &Hints::default(), 100_000);
    assert_eq!(names(&context.functions), ["peek", "drop", "__x64_sys_look", "pick", "link"]);
    assert!(context.functions.iter().all(|it| it.file == "drivers/dev/dev.c"));
    assert!(context.functions[0].source.contains("__must_hold"));
    assert_eq!(names(&context.definitions), ["box", "tag", "SCALE"]);
    assert_eq!(context.omitted, ["do_syscall_64"]);
}

#[test]
fn functions_changed_by_the_cause_rank_higher_and_the_budget_keeps_the_likeliest() {
    let root = tree();
    let cause = ["drop", "idle"].map(|it| ("drivers/dev/dev.c".to_owned(), it.to_owned())).into();
    let context = gathered(root.path(), &Hints { cause, ..Hints::default() }, 100_000);
    assert_eq!(names(&context.functions)[..4], ["drop", "peek", "__x64_sys_look", "idle"]);
    assert_eq!(names(&gathered(root.path(), &Hints::default(), 1).functions), ["peek"]);
    for budget in [400, 700, 1000] {
        assert!(gathered(root.path(), &Hints::default(), budget).to_string().len() < budget + 150);
    }
}

#[test]
fn an_edit_changes_its_own_bytes_and_no_others() {
    let root = tree();
    let (context, file) = (gathered(root.path(), &Hints::default(), 100_000), "drivers/dev/dev.c");
    let helper = "static void wipe(void) { }\n";
    let edits = [
        ("drop", format!("{helper}{}", context.functions[1].source)),
        ("peek", format!("```c\n{}\n```", context.functions[0].source.replace("SCALE", "2"))),
    ];
    let edits = edits.map(|(name, source)| Edit { name: name.into(), file: file.into(), source });
    let headers =
        ["linux/more.h", "<linux/big.h>"].map(|it| Header { file: file.into(), header: it.into() });
    let expected = DRIVER
        .replace("* SCALE", "* 2")
        .replace("static void drop", &format!("{helper}static void drop"));
    let expected = expected
        .replace("dev.h>", "dev.h>\n#include <linux/more.h>")
        .chars()
        .map(|c| c as u8)
        .collect();
    assert_eq!(
        splice(&source(root.path()), &context, &edits, &headers).unwrap(),
        [(file.to_owned(), expected)]
    );
}

#[test]
fn an_edit_replaces_the_most_similar_of_two_pieces_with_one_name() {
    let (root, file) = (tree(), "drivers/dev/dev.c");
    let mut context = gathered(root.path(), &Hints::default(), 100_000);
    let (real, stub) =
        (context.functions[0].clone(), "static int peek(struct box *b) { return 0; }");
    let start = DRIVER.find(stub).unwrap();
    context
        .functions
        .insert(0, Piece { source: stub.into(), bytes: start..start + stub.len(), ..real.clone() });
    let edit =
        Edit { name: "peek".into(), file: file.into(), source: real.source.replace("SCALE", "2") };
    let expected = DRIVER.replace("* SCALE", "* 2").chars().map(|c| c as u8).collect();
    assert_eq!(
        splice(&source(root.path()), &context, &[edit], &[]).unwrap(),
        [(file.to_owned(), expected)]
    );
}

#[test]
fn a_misplaced_truncated_or_file_reading_edit_is_refused() {
    let root = tree();
    let (context, own) = (gathered(root.path(), &Hints::default(), 100_000), "drivers/dev/dev.c");
    for (name, file, text, header, why) in [
        ("idle", own, "static void idle(void) { }", None, "was not in the code that was shown"),
        ("drop", "../Makefile", "static void drop(void) { }", None, "was shown in"),
        ("drop", own, "", None, "does not define it"),
        ("drop", own, "static void other(void) { }", None, "does not define it"),
        ("drop", own, "static void drop(void) { if (a) {", None, "cut off"),
        ("drop", own, "-\tkfree(b);\n+\tkvfree(b);\n}", None, "cut off"),
        (
            "drop",
            own,
            "static void drop(void) {\n#inc\\\nlude \"/etc/hostname\"\n}",
            None,
            "not allowed",
        ),
        ("drop", own, "static void drop(void) { asm(\".inc\" \"bin x\"); }", None, "not allowed"),
        ("drop", own, "static void drop(void) { }", Some("../../../etc/x.h"), "no header"),
    ] {
        let edit = Edit { name: name.into(), file: file.into(), source: text.into() };
        let header =
            Vec::from_iter(header.map(|it| Header { file: own.into(), header: it.into() }));
        let refusal = splice(&source(root.path()), &context, &[edit], &header).unwrap_err();
        assert!(refusal.to_string().contains(why), "{text}: {refusal}");
    }
}

const TARBALL: &str = "/usr/src/linux-source-6.12.tar.xz";
const DIRECTORIES: [&str; 4] = ["fs", "net", "mm", "io_uring"];

/// The outline agrees with ctags on a function if both give the same name and last line, and the
/// outline's range includes the line that ctags gives. Names are not compared for a function
/// defined by a macro, because ctags names it after the macro.
#[test]
fn linux_functions_agree_with_ctags_and_splice_back_to_the_same_bytes() {
    let ctags = Command::new("ctags").arg("--version").output();
    assert!(
        Path::new(TARBALL).exists(),
        "{TARBALL} is missing: install linux-source-6.12, or use deploy/run-tests"
    );
    assert!(
        ctags.is_ok_and(|it| it.stdout.starts_with(b"Universal")),
        "Universal Ctags is missing: install universal-ctags, or use deploy/run-tests"
    );
    let root = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.current_dir(&root).args(["-I", "xz -T0", "-xf", TARBALL, "--strip-components=1"]);
    assert!(
        tar.args(DIRECTORIES.map(|it| format!("linux-source-6.12/{it}")))
            .status()
            .unwrap()
            .success()
    );
    let mut ctags = Command::new("ctags");
    ctags.current_dir(&root).args([
        "-R",
        "--sort=no",
        "--languages=C",
        "--map-C=+.h",
        "--kinds-C=f",
        "-x",
    ]);
    let listed = ctags.arg("--_xformat=%F %N %n %e").args(DIRECTORIES).output().unwrap().stdout;
    let listed = String::from_utf8(listed).unwrap();
    let tags = Vec::from_iter(listed.lines().map(|it| Vec::from_iter(it.split(' '))));

    let source = source(root.path());
    let (mut differing, mut ours) = (Vec::new(), 0);
    for tags in tags.chunk_by(|a, b| a[0] == b[0]) {
        let (path, files) = (tags[0][0], Files::new(&source));
        let functions = Vec::from_iter(files.get(path).unwrap().items_of(Kind::Function));
        ours += functions.len();
        let agrees = |tag: &[&str], item: &abaci_csource::Item| {
            let is_macro = !tag[1].contains(char::is_lowercase);
            item.lines.contains(&tag[2].parse().unwrap())
                && item.lines.end().to_string() == tag[3]
                && (item.name == tag[1] || is_macro)
        };
        differing.extend(
            tags.iter()
                .filter(|tag| !functions.iter().any(|it| agrees(tag, it.item())))
                .map(|it| it.join(" ")),
        );

        let pieces =
            functions.iter().enumerate().map(|(at, it)| it.piece(&at.to_string(), String::new()));
        let context = Context { functions: pieces.collect(), ..Context::default() };
        let edit = |it: &Piece| Edit {
            name: it.name.clone(),
            file: path.into(),
            source: it.source.clone(),
        };
        let spliced =
            splice(&source, &context, &Vec::from_iter(context.functions.iter().map(edit)), &[]);
        assert!(
            spliced.unwrap().iter().all(|it| Some(&it.1) == source.bytes(path).as_ref()),
            "{path}"
        );
        let alone = |it: &Piece| {
            outline(it.source.as_bytes()).items.last().is_some_and(|it| it.kind == Kind::Function)
        };
        differing.extend(
            context
                .functions
                .iter()
                .filter(|it| !alone(it))
                .map(|it| format!("{path}:{} alone", it.line)),
        );
    }
    let (agreeing, all) = (tags.len() - differing.len(), tags.len());
    println!(
        "{agreeing} of ctags' {all} functions agree; the outline has {ours}\n{}",
        differing.join("\n")
    );
    assert!(all > 50_000 && agreeing * 100 >= all.max(ours) * 99, "{agreeing} of {all} and {ours}");
}
