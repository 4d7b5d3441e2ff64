//! Verdicts on a series, on Linux in QEMU. Its base is the demo's tree, which has defects of its own.

use std::fs;

use abaci_messages::{Locale, message};
use serde_json::{Value, json};

use crate::{
    kernel::demo::{exclusive_home, generate},
    server::pages::Phone,
    support::{Home, check_failure, git, server::Server},
};

const DRIVER: &str = "drivers/misc/pigeonhole/pigeonhole.c";
const SUBJECTS: [&str; 3] =
    ["pigeonhole: refuse a box", "pigeonhole: free a refused box", "pigeonhole: say why"];

/// Commits three patches in the client's clone. With `frees_early`, the second uses a freed box.
fn commit_series(client: &Home, frees_early: bool) {
    let (tree, refuse) = (client.path("tree"), "\t\treturn -ENOTTY;\n");
    git(&tree, &["reset", "--hard", "origin/downstream"]);
    let free = match frees_early {
        true => "\t\tkfree(box);\n\t\treturn box->count - EDOM;\n",
        false => "\t\tid = box->count - EDOM;\n\t\tkfree(box);\n\t\treturn id;\n",
    };
    let (flags, destroy) = ("\tbox->flags = req.flags;\n", "\tph_free_box(box);\n\treturn 0;\n");
    let never = "\tif (current->pid == 0x7ffffff0)\n\t\tpr_info(\"never\\n\");\n";
    let edits = [
        (flags.to_owned(), format!("{flags}\tif (req.capacity == 3) {{\n{refuse}\t}}\n")),
        (format!("== 3) {{\n{refuse}"), format!("== 3) {{\n{free}")),
        (destroy.to_owned(), format!("{never}{destroy}")),
    ];
    for ((old, new), subject) in edits.iter().zip(SUBJECTS) {
        let text = fs::read_to_string(tree.join(DRIVER)).unwrap();
        assert!(text.contains(old), "{old}");
        fs::write(tree.join(DRIVER), text.replacen(old, new, 1)).unwrap();
        git(&tree, &["commit", "-am", subject]);
    }
}

#[test]
fn a_series_is_rejected_for_its_own_defect_alone_and_its_coverage_is_shown() {
    let (home, _cores) = exclusive_home();
    let repo = generate(&abaci_demo::pigeonhole().unwrap()).repo.display().to_string();
    let tree = format!("[[tree]]\nnames = ['ours']\nrepo = '{repo}'\nbranch = 'downstream'\n");
    let server = Server::start(home, &format!("[server]\nseries_senders = ['engineer']\n{tree}"));
    let token = server.token("engineer", "user");
    let client = server.client(&token);
    git(&client.path(""), &["clone", "--shared", "--sparse", "--no-tags", &repo, "tree"]);
    git(&client.path("tree"), &["sparse-checkout", "set", "drivers/misc"]);
    let judge = |frees_early, code| {
        commit_series(&client, frees_early);
        let flags =
            ["--exit-code", "--junit", "../junit.xml", "--sarif", "../sarif.json", "--json"];
        let mut run =
            client.command(&[&["run", "test my last 3 commits for 20s"][..], &flags].concat());
        let output = run.current_dir(client.path("tree")).output().unwrap();
        check_failure(&output, code, &[]);
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let read = |name| fs::read_to_string(client.path(name)).unwrap();

    let rejected = judge(true, 3);
    let (defects, title) =
        (&rejected["verdict"]["defects"], "KASAN: use-after-free Read in ph_create");
    assert_eq!(
        json!([defects[0]["title"], defects[0]["patch"]["number"], defects[1]]),
        json!([title, 2, null])
    );
    assert!(read("junit.xml").contains("patch 2/3"));
    let sarif: Value = serde_json::from_str(&read("sarif.json")).unwrap();
    assert_eq!(
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        DRIVER
    );

    let clean = judge(false, 0);
    assert!(clean["verdict"]["old_bugs"][0].is_string(), "{clean:#}");
    assert!(read("junit.xml").contains(r#"failures="0""#));
    let task = clean["task"].as_str().unwrap();
    let changed = client.text(&["coverage", task, "--changed"]);
    for (code, state) in
        [("req.capacity == 3", " ran "), ("kfree(box)", " ran "), ("pr_info", " NOT RUN ")]
    {
        assert!(changed.lines().any(|it| it.contains(code) && it.contains(state)), "{changed}");
    }
    let report = client.json(&["coverage", task]);
    assert_eq!(
        json!([report["covered"], report["blocks"]]),
        json!([clean["reach"]["covered"], clean["reach"]["blocks"]])
    );

    for locale in [Locale::En, Locale::Zh] {
        let phone = Phone::sign_in(&server, &token, locale);
        phone.open(&format!("/tasks/{}", rejected["task"].as_str().unwrap()));
        phone.wait_for("#verdict a", SUBJECTS[1]);
        phone.check_page(&format!("rejected-{locale:?}"));
        phone.open(&format!("/tasks/{task}"));
        phone.wait_for("#reach", &report["blocks"].to_string());
        phone.sees("#bugs .on-base", message!(series_base_crashes));
        phone.follow("#coverage");
        phone.wait_for("#changed .not_run", "pr_info");
        phone.check("coverage", &["test my last 3 commits for 20s"]);
        phone.follow("#parts a");
        phone.sees("#parts", message!(page_blocks_not_reached));
        let missed = Vec::from_iter(
            phone.texts("#parts td:nth-child(2)").iter().map(|it| it.parse::<u32>().unwrap()),
        );
        assert!(missed[0] > 0 && missed.is_sorted_by(|a, b| a >= b), "{missed:?}");
        assert!(phone.texts("#source .ran").iter().any(|it| it.contains("idr_alloc")));
        phone.check("coverage-of-file", &["test my last 3 commits for 20s"]);
    }
}
