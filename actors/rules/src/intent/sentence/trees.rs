//! The kernel trees that people call by name, and what a version means in each.

use abaci_messages::message;
use serde::Deserialize;

use super::{SentenceError, Unparsed, regex, word};

const KERNEL_ORG: &str = "https://git.kernel.org/pub/scm/linux/kernel/git";

/// A kernel tree that a sentence can name. Operators add their own in the settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedTree {
    pub names: Vec<String>,
    /// A URL or a path.
    pub repo: String,
    /// `None` means the repository's `HEAD`.
    pub branch: Option<String>,
    /// The pattern of a release series' branch name, in which `{}` stands for a series such as 6.6.
    pub series_branch: Option<String>,
    /// Where to look for fixes to this tree, as `URL#REF`.
    pub upstream: Option<String>,
}

/// The names, path, default branch and series branch of each built-in tree. A sentence may have a
/// space in place of a dash in a name.
const BUILT_IN_TREES: [(&str, &str, &str, &str); 9] = [
    ("net-next", "/netdev/net-next.git", "main", ""),
    ("bpf-next", "/bpf/bpf-next.git", "master", ""),
    ("linux-next next-tree next-branch", "/next/linux-next.git", "master", ""),
    (
        "anolis-cloud-kernel openanolis anolis anck cloud-kernel 龙蜥云内核 龙蜥",
        "https://gitee.com/anolis/cloud-kernel.git",
        "devel-6.6",
        "devel-{}",
    ),
    ("lts longterm 长期支持版", "/stable/linux.git", "linux-rolling-lts", "linux-{}.y"),
    ("linux-stable stable 稳定版 稳定", "/stable/linux.git", "linux-rolling-stable", "linux-{}.y"),
    ("mainline torvalds linus's linus 主线", "/torvalds/linux.git", "master", ""),
    ("net", "/netdev/net.git", "main", ""),
    ("bpf", "/bpf/bpf.git", "master", ""),
];
/// These tree names are also subsystem names, so they mean a tree only where the sentence makes
/// that clear.
const ALSO_SUBSYSTEMS: [&str; 2] = ["net", "bpf"];

pub(super) fn built_in(name: &str) -> Option<NamedTree> {
    named(name, &[])
}

fn all(own: &[NamedTree]) -> impl Iterator<Item = NamedTree> {
    let built_in = BUILT_IN_TREES.into_iter().map(|(names, path, branch, series)| NamedTree {
        names: names.split(' ').map(str::to_owned).collect(),
        repo: if path.starts_with('/') { format!("{KERNEL_ORG}{path}") } else { path.into() },
        branch: Some(branch.into()),
        series_branch: (!series.is_empty()).then(|| series.into()),
        upstream: None,
    });
    own.iter().cloned().chain(built_in)
}

/// The tree called `name`. The operator's trees, `own`, take precedence over the built-in ones.
pub fn named(name: &str, own: &[NamedTree]) -> Option<NamedTree> {
    all(own).find(|tree| tree.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
}

/// The name of the tree at `repo`. If several are there, one whose branch is `revision` is preferred.
pub fn name_of(repo: &str, revision: &str, own: &[NamedTree]) -> Option<String> {
    // The `repo` of an operator's tree may itself be the name of a built-in tree.
    let location = |tree: &NamedTree| built_in(&tree.repo).map_or(tree.repo.clone(), |it| it.repo);
    let there =
        all(own).filter(|it| location(it).trim_end_matches('/') == repo.trim_end_matches('/'));
    let there = Vec::from_iter(there);
    let on_branch = there.iter().find(|it| it.branch.as_deref() == Some(revision));
    let fallback = there.iter().find(|it| own.contains(it)).or(there.last());
    on_branch.or(fallback)?.names.first().cloned()
}

/// Separates a tree's name from a version or a branch that is joined to it, as in "stable-6.6".
pub(super) fn separate_joined_names(rest: &mut Unparsed) {
    let joints = [
        (r"(?i)(?-u:\b)(stable|lts|mainline|anolis|anck)-(v?\d+\.\d)", "$1 $2"),
        (r"(?i)(\d\.\d+(?:\.y)?)-(stable|lts)(?-u:\b)", "$1 $2"),
        (r"(?i)(?-u:\b)((?:linux|net|bpf)-next|mainline|stable)/", "$1 branch "),
        (
            r"(?i)(?-u:\b)(?:on|against) (?:the )?(?:latest |today's )?-?next($|[ ,.?!])",
            "on linux-next$1",
        ),
        (
            r"(?i)(^|[ ,])-next(?-u:\b)|(^|[^[:alnum:]_-])next\s*(?:树|上|里|中|的|分支)",
            "$1$2 linux-next ",
        ),
        (r"(?i)(?-u:\b)upstream master(?-u:\b)", "mainline"),
        // Here "stable" is not the name of a tree.
        (
            r"(?i)(?-u:\b)(?:how|is|it's|be|really|more|less|very|not) stable(?-u:\b)|稳定性|[不否很太够]稳定|稳定[吗么不]",
            " the ",
        ),
    ];
    for (pattern, separated) in joints {
        rest.0 = regex(pattern).replace_all(&rest.0, separated).into_owned();
    }
}

/// Removes the name of a tree from `rest`, and returns that tree.
pub(super) fn take(
    rest: &mut Unparsed,
    own: &[NamedTree],
) -> Result<Option<NamedTree>, SentenceError> {
    let mut found: Vec<NamedTree> = Vec::new();
    for (at, tree) in all(own).enumerate() {
        for name in tree.names.iter().filter(|name| !name.trim().is_empty()) {
            let plain = regex::escape(name).replace(r"\-", "[-_ ]?");
            let pattern = match at >= own.len() && ALSO_SUBSYSTEMS.contains(&name.as_str()) {
                false => format!(r"{plain}(?:\.git)?"),
                true if !found.is_empty() => continue,
                true => {
                    format!(r"{plain}(?:\.git|\s*(?:tree|branch|repo|repository|树|仓库|分支))")
                }
            };
            // "The LTS stable kernel" names one repository twice, and the first name is the exact one.
            let is_known =
                found.iter().any(|it| *it == tree || at >= own.len() && it.repo == tree.repo);
            if rest.take(&word(&pattern, "./_-", "/_-")).is_some() && !is_known {
                found.push(tree.clone());
            }
        }
    }
    match &found[..] {
        [] => Ok(tree_beside_target(rest)),
        [tree] => Ok(Some(tree.clone())),
        [first, second, ..] => Err(SentenceError {
            cause: message!(sentence_two_trees, first = first.names[0], second = second.names[0]),
            cure: message!(sentence_cure_two_trees),
        }),
    }
}

/// Removes the words that name a tree which ABACI does not know, with its version. To go on with some
/// default tree would test the wrong kernel.
pub(super) fn take_unknown(rest: &mut Unparsed) -> Option<String> {
    let distributions = "openeuler|euleros|ubuntu|debian|centos|rhel|fedora|rocky|almalinux|(?:open)?suse|sles|alinux|tencentos|opencloudos|kylin|uos|deepin|openwrt|chromeos|gki|aosp|欧拉|麒麟|统信";
    let version = r"(?:[ -]*v?\d+(?:\.\d+)*(?:[ -]*(?:lts|sp\d))*)?";
    let owner = r"our|my|their|his|her|internal|private|vendor|product|in-house|customer|\w+'s";
    let patterns = [
        word(&format!("(?:{distributions}){version}"), "./_-", "/_"),
        regex(&format!(
            r"(?i)(?-u:\b)(?:on|in|against|from|use|using)\s+((?:the\s+|that\s+)?(?:{owner})(?:\s+[\w-]+){{0,2}}?\s+(?:kernel|tree|fork|branch|repo))(?:$|[^\w ]| (?:for|with|on|and|please|that|from|the)(?-u:\b)| \x{{fffc}})"
        )),
        regex(
            r"((?:我们|咱们|内部|自研|产品|私有|公司|厂商|客户|他的|他们|[给供用]的|[那这][棵颗份套])[\p{Han}]{0,5}?(?:内核|树|仓库)|[那这][棵颗]树|(?:私有|内部|那个|他的)的?分支)",
        ),
        regex(
            r"(?i)(?-u:\b)(?:on|against)\s+(?:the\s+)?([[:alpha:]][\w-]*\s+(?:tree|fork))(?-u:\b)",
        ),
        regex(r"(?i)([[:alpha:]][[:word:]-]*\s*树)"),
        regex(
            r"(?i)(?-u:\b)(?:on|against)\s+((?:the|that|whatever)\s+(?:kernel|tree|branch)\s+(?:that|which|the|we|they|you|he|she|i))(?-u:\b)",
        ),
    ];
    // A branch that has a name can be looked up.
    let is_usable = |it: &str| {
        let words = Vec::from_iter(it.split_whitespace());
        matches!(words[..], [.., name, "branch"] if name.contains(['-', '_', '/']))
            || matches!(words[..], [name, "tree"] if ["the", "latest", "current", "same", "upstream", "linux", "kernel"].contains(&name))
    };
    patterns.iter().find_map(|pattern| {
        pattern.captures(&rest.0)?.get(1).filter(|it| !is_usable(it.as_str()))?;
        rest.take(pattern)
    })
}

/// Reads "net" or "bpf" as a tree if the sentence names another target, as in "test tun on net".
fn tree_beside_target(rest: &mut Unparsed) -> Option<NamedTree> {
    let place = regex(
        r"(?i)(?-u:\b)(?:on|against)\s+(?:the\s+)?(?:latest\s+)?(net|bpf)(?:$|[\s,.;])|在\s*(?:最新的?\s*)?(net|bpf)\s*上",
    );
    let found = place.captures(&rest.0)?;
    let tree = built_in(found.get(1).or(found.get(2))?.as_str());
    let without = Unparsed(place.replace(&rest.0, " the ").into_owned());
    if super::subjects::read(&without).is_empty() {
        return None;
    }
    *rest = without;
    tree
}

impl NamedTree {
    /// The branch or tag of a version such as `6.6`, `6.6.y`, `6.6.30` or `6.13-rc2`.
    pub(super) fn revision_of(tree: Option<&Self>, version: &str) -> String {
        let series = version.trim_end_matches(".y");
        let is_series = series.matches('.').count() == 1 && !series.contains('-');
        match tree.and_then(|tree| tree.series_branch.as_ref()).filter(|_| is_series) {
            Some(branch) => branch.replace("{}", series),
            None if series != version => format!("linux-{version}"),
            None => format!("v{version}"),
        }
    }

    /// The branch of the series that a stable release such as `v6.1.170` belongs to.
    pub(crate) fn series_of(&self, release: &str) -> Option<String> {
        let series = regex(r"^v(\d+\.\d+)\.\d+$").captures(release)?;
        Some(self.series_branch.as_ref()?.replace("{}", &series[1]))
    }

    /// The built-in tree that a revision's name implies, such as linux-next for `next-20260105`.
    pub(super) fn implied_by(revision: &str) -> Option<Self> {
        let patterns = [
            (r"^next-\d{8}$", "linux-next"),
            (r"^(?:linux-\d+\.\d+\.y|v\d+\.\d+\.\d+)$", "stable"),
            (r"^v\d+\.\d+(?:-rc\d+)?$", "mainline"),
        ];
        built_in(patterns.into_iter().find(|(pattern, _)| regex(pattern).is_match(revision))?.1)
    }
}
