//! `abaci fixes`

use abaci_actors::convert::commit_id;
use abaci_events::{Commit, CommitId};
use abaci_git::{Applies, Hash, MissingFix, Reason, Store, UpstreamFix};
use serde::Serialize;

use crate::{
    cli::{
        backporting::{Filters, OpenTrees, ReasonKind, Trees},
        home::Home,
    },
    error::Result,
    render,
};

#[derive(clap::Args)]
pub struct Fixes {
    #[command(flatten)]
    trees: Trees,
    #[command(flatten)]
    filters: Filters,
    /// List the declined commits too
    #[arg(long)]
    declined: bool,
    /// Put the most needed commit first, instead of keeping upstream's order
    #[arg(long)]
    by_rank: bool,
    /// A commit of the tree or of upstream [default: list every fix that the tree is missing]
    #[arg(conflicts_with_all = ["path", "config", "reason", "declined", "by_rank"])]
    commit: Option<String>,
}

#[derive(Default, Serialize)]
struct Listing {
    fixes: Vec<Listed>,
    /// The given commit as upstream knows it.
    origin: Option<CommitId>,
    /// The upstream commit that an imported tree is taken to start from.
    base: Option<CommitId>,
    /// How many declined commits are left out.
    declined: usize,
}

#[derive(Serialize)]
struct Listed {
    commit: CommitId,
    subject: String,
    applied: bool,
    fixes: Option<CommitId>,
    #[serde(flatten)]
    assessment: Option<Assessment>,
}

#[derive(Serialize)]
struct Assessment {
    /// 1 is the most needed.
    rank: usize,
    reasons: Vec<ListedReason>,
    #[serde(flatten)]
    applying: Applying,
    files: Vec<String>,
    reverted_by: Option<CommitId>,
    /// The reason for which the commit was declined.
    declined: Option<String>,
}

#[derive(Serialize)]
struct ListedReason {
    kind: ReasonKind,
    text: String,
}

/// How a commit applies to the tree.
#[derive(Serialize)]
pub(super) struct Applying {
    pub(super) applies: Fit,
    pub(super) needs: Vec<Commit>,
    pub(super) conflicts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fit {
    Cleanly,
    AfterOthers,
    Conflicts,
    Already,
}

impl Applying {
    pub(super) fn of(store: &Store, applies: Applies) -> Result<Self> {
        let (applies, needs, conflicts) = match applies {
            Applies::Cleanly => (Fit::Cleanly, Vec::new(), Vec::new()),
            Applies::After(needs) => (Fit::AfterOthers, needs, Vec::new()),
            Applies::Conflicts(files) => (Fit::Conflicts, Vec::new(), files),
            Applies::Already => (Fit::Already, Vec::new(), Vec::new()),
        };
        let commit = |it| Ok(Commit { commit: commit_id(it)?, subject: store.subject(it)? });
        Ok(Self {
            applies,
            needs: needs.into_iter().map(commit).collect::<Result<_>>()?,
            conflicts,
        })
    }

    /// The lines that go under the commit's own.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let conflicts = (!self.conflicts.is_empty())
            .then(|| format!("conflicts in {}", self.conflicts.join(", ")));
        self.needs.iter().map(|it| format!("needs {it}")).chain(conflicts)
    }
}

impl Fixes {
    pub fn run(self, home: &Home) -> Result<()> {
        let trees = self.trees.open(home)?;
        let listing = match &self.commit {
            Some(commit) => chain(&trees, trees.commit(commit)?)?,
            None => self.missing(&trees)?,
        };
        home.format.print(&listing, || {
            let base = listing
                .base
                .iter()
                .map(|it| format!("The tree is taken to start from {}.", it.short()));
            let lines = base.chain(listing.fixes.iter().map(text)).chain(self.summary(&listing));
            Vec::from_iter(lines).join("\n")
        })
    }

    fn missing(&self, trees: &OpenTrees) -> Result<Listing> {
        let mut missing = self.filters.missing_fixes(trees)?;
        let is_hidden =
            |it: &mut MissingFix| !self.declined && trees.declined.reason_for(it.commit).is_some();
        let declined = missing.fixes.extract_if(.., is_hidden).count();
        let mut ranked = Vec::from_iter(missing.fixes.into_iter().enumerate());
        ranked.sort_by_key(|(_, fix)| std::cmp::Reverse(fix.score));
        let mut ranked = Vec::from_iter(ranked.into_iter().zip(1..));
        ranked.sort_by_key(|((order, _), rank)| if self.by_rank { *rank } else { *order });
        let fixes = ranked
            .into_iter()
            .map(|((_, fix), rank)| listed(trees, fix, rank))
            .collect::<Result<_>>()?;
        Ok(Listing {
            fixes,
            origin: None,
            base: missing.base.map(commit_id).transpose()?,
            declined,
        })
    }

    fn summary(&self, listing: &Listing) -> Option<String> {
        if self.commit.is_some() {
            return listing
                .fixes
                .is_empty()
                .then(|| "No commit of upstream says that it fixes this one.".into());
        }
        let count = |fit| {
            listing
                .fixes
                .iter()
                .flat_map(|it| &it.assessment)
                .filter(|it| it.applying.applies == fit)
                .count()
        };
        let found = match listing.fixes.len() {
            0 if self.filters != Filters::default() => "No missing fix passes the filters.".into(),
            0 if listing.declined > 0 => "No other fix was found that the tree lacks.".into(),
            0 => "No fix was found that the tree lacks.".into(),
            all => format!(
                "{} to consider. Clean: {}. After other commits: {}. With conflicts: {}.",
                render::count(all, "commit"),
                count(Fit::Cleanly),
                count(Fit::AfterOthers),
                count(Fit::Conflicts)
            ),
        };
        Some(match listing.declined {
            0 => found,
            hidden => format!(
                "{found} Add --declined to see the {}.",
                render::count(hidden, "declined commit")
            ),
        })
    }
}

fn chain(trees: &OpenTrees, commit: Hash) -> Result<Listing> {
    let found = trees.store.fixes(commit, trees.comparison)?;
    let listed = |UpstreamFix { commit, subject, applied, fixes }| {
        Ok(Listed {
            commit: commit_id(commit)?,
            subject,
            applied,
            fixes: Some(commit_id(fixes)?),
            assessment: None,
        })
    };
    let fixes = found.chain.into_iter().map(listed).collect::<Result<_>>()?;
    Ok(Listing { fixes, origin: found.origin.map(commit_id).transpose()?, ..Listing::default() })
}

fn listed(trees: &OpenTrees, fix: MissingFix, rank: usize) -> Result<Listed> {
    let fixes = fix.reasons.iter().find_map(|it| match it {
        Reason::Fixes(commit) | Reason::Reverts(commit) => Some(*commit),
        _ => None,
    });
    let reason = |reason: &Reason| {
        let text = match reason {
            Reason::Fixes(commit) => format!("fixes {:.12}", commit.to_string()),
            Reason::Reverts(commit) => format!("reverts {:.12}", commit.to_string()),
            Reason::CcStable => "Cc: stable".into(),
            Reason::Cve(names) => names.join(", "),
            Reason::Wording(words) if words.is_empty() => "likely fix".into(),
            Reason::Wording(words) => format!("likely fix ({})", words.join(", ")),
        };
        ListedReason { kind: ReasonKind::of(reason), text }
    };
    let assessment = Assessment {
        rank,
        reasons: fix.reasons.iter().map(reason).collect(),
        applying: Applying::of(&trees.store, fix.applies)?,
        files: fix.files,
        reverted_by: fix.reverted_by.map(commit_id).transpose()?,
        declined: trees.declined.reason_for(fix.commit).map(str::to_owned),
    };
    Ok(Listed {
        commit: commit_id(fix.commit)?,
        subject: fix.subject,
        applied: false,
        fixes: fixes.map(commit_id).transpose()?,
        assessment: Some(assessment),
    })
}

fn text(it: &Listed) -> String {
    let (commit, state) = (it.commit.short(), if it.applied { "applied" } else { "missing" });
    let Some(assessment) = &it.assessment else {
        return format!(
            "{commit}  {state}  fixes {}  {}",
            it.fixes.as_ref().map_or("", |it| it.short()),
            it.subject
        );
    };
    let reasons = Vec::from_iter(assessment.reasons.iter().map(|it| it.text.as_str())).join("; ");
    let reverted =
        assessment.reverted_by.iter().map(|it| format!("the tree reverted it in {}", it.short()));
    let declined = assessment.declined.iter().map(|reason| format!("declined: {reason}"));
    let more = assessment.applying.lines().chain(reverted).chain(declined);
    let more = String::from_iter(more.map(|line| format!("\n              {line}")));
    format!("{commit}  {state}  {reasons}  {}  [rank {}]{more}", it.subject, assessment.rank)
}
