//! Finds the branch, tag, commit or range of commits that a sentence names.

use super::{NamedTree, Unparsed, regex, word};

const NAME: &str = r"[[:alnum:]][[:word:]./+~^-]*";
const VERSION: &str = r"\d+\.\d+(?:\.(?:\d+|y))?(?:-rc\d+)?";
const CHANGE: &str = r"(?i)chang|diff|modif|touched|what.s new|改|变|更新|差异|新增";

/// Words that stand beside "branch" or "since" without being a name. Most everyday words, such as
/// "fixes" or "before", can be the name of a branch or a tag.
const NOT_NAMES: &str = "\
    a about against all also an and any are as at be between branch by can changed changes check code \
    commit current downstream driver for from fuzz fuzzing i if in into is it its just kernel last latest \
    linux me my new newest now of on only or our over please pls recent release repo run same since so \
    some tag test than that the their them then there they this to today tree under upstream use using \
    version via was we were what which with you your";

pub(super) fn is_filler(word: &str) -> bool {
    NOT_NAMES.split_whitespace().any(|it| it.eq_ignore_ascii_case(word))
}

/// The git revision for a name in the sentence. A bare version such as `6.6` becomes a tag or a
/// branch.
fn revision(name: &str, tree: Option<&NamedTree>) -> String {
    let name = name.trim_end_matches('.');
    let is_version = regex(&format!("^{VERSION}$")).is_match(name);
    if is_version { NamedTree::revision_of(tree, name) } else { name.into() }
}

/// Removes a range from `rest`. Returns its start, and its end unless that is the tip.
pub(super) fn take_range(rest: &mut Unparsed) -> Option<(String, Option<String>)> {
    let speaks_of_change = regex(CHANGE).is_match(&rest.0);
    let kind = r"(?:(?:commits?|tags?|branch(?:es)?|提交|标签|分支)\s*)?";
    let patterns = [
        r"([[:alnum:]][[:word:]./+~^-]*?)\.\.\.?([[:alnum:]][[:word:]./+~^-]*)".to_owned(),
        format!(r"(?i)(?-u:\b)(?:between|from)\s+{kind}({NAME})\s+(?:and|to)\s+{kind}({NAME})"),
        format!(r"({NAME})\s*(?:和|与|跟|到|至)\s*{kind}({NAME})\s*(?:之间|间|的|以来)"),
        format!(r"从\s*{kind}({NAME})\s*(?:到|至)\s*{kind}({NAME})"),
        // The range ends at a tree's name, which has been removed already. It means that tree's
        // tip.
        format!(r"(?i)({NAME})\s*(?:and|to|和|与|到)\s*(?:the\s+)?(?:latest\s+)?\x{{fffc}}()"),
        format!(r"(?i)(?-u:\b)(?:since|after)\s+{kind}({NAME})()"),
        format!(r"({NAME})\s*(?:以来|之后|以后)()"),
    ];
    let looks_like_revision = regex(r"^(?:v?\d+\.\d+|[0-9a-f]{7,}$|HEAD|next-\d)");
    patterns.iter().enumerate().find_map(|(at, pattern)| {
        let found = regex(pattern).captures(&rest.0)?;
        let is_range = at == 0 || speaks_of_change || looks_like_revision.is_match(&found[1]);
        // A version at either end of a range means the release tag, in any tree.
        let ends = [&found[1], &found[2]].map(|name| revision(name, None));
        let range = found.get(0)?.range();
        let [old, new] = Some(ends).filter(|[old, _]| is_range && !is_filler(old))?;
        rest.0.replace_range(range, " the ");
        Some((old, Some(new).filter(|new| !new.is_empty() && !is_filler(new))))
    })
}

pub(super) fn take(rest: &mut Unparsed, tree: Option<&NamedTree>) -> Option<String> {
    let series =
        tree.and_then(|tree| tree.series_branch.as_ref()).map_or("linux-{}", String::as_str);
    let series = regex::escape(series).replace(r"\{\}", r"\d+\.\d+");
    let shapes = format!(
        r"{series}|for-(?:next|linus|\d[\d.]*\d)|(?:linux-|kernel-)?{VERSION}|v\d+\.\d+[[:word:].+-]*?|next-\d{{8}}|(?-i:HEAD)[~^]*\d*|[0-9a-f]{{7,40}}"
    );
    let patterns = [
        regex(&format!(
            r"(?i)(?:(?-u:\b)(?:branch|tag|commit|revision)[\s:=]+|(?:分支|标签|提交)[\s:]*)({NAME})"
        )),
        regex(&format!(r"(?i)({NAME})\s*(?:(?-u:\b)(?:branch|tag)(?-u:\b)|分支|标签)")),
        word(&shapes, "./_-", "/_-"),
        regex(r"(?-u:\b)(?:at|on) (main|master)(?:$|[ ,.])"),
    ];
    // The name follows "branch" in English ("tun branch devel"), but precedes "分支" in Chinese
    // ("devel 分支 tun").
    let order = if rest.0.contains("分支") { [1, 0, 2, 3] } else { [0, 1, 2, 3] };
    let is_plausible = |at: usize, name: &str| {
        let is_word = !name.contains(|c: char| c.is_ascii_digit())
            && !name.starts_with("HEAD")
            && !name.starts_with("for-");
        !is_filler(name) && (at != 2 || !is_word && !regex(r"^802\.").is_match(name))
    };
    let range = order.into_iter().find_map(|at| {
        let mut names = patterns[at].captures_iter(&rest.0).filter_map(|found| found.get(1));
        names.find(|name| is_plausible(at, name.as_str())).map(|name| name.range())
    })?;
    let name = rest.0[range.clone()].to_owned();
    rest.0.replace_range(range, " the ");
    let bare = name.strip_prefix("linux-").or(name.strip_prefix("kernel-"));
    let bare = bare.filter(|it| regex(&format!("^{VERSION}$")).is_match(it) && !it.ends_with(".y"));
    Some(revision(bare.unwrap_or(&name), tree))
}
